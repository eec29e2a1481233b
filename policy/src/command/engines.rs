//! The commands of Docker and podman that delete volumes.

use super::Command;

impl Command {
    pub fn deletes_volumes(&self) -> bool {
        let words = Vec::from_iter(self.arguments.iter().filter_map(|word| word.to_str()));
        let has = |names: &[&str]| words.iter().any(|word| names.contains(word));
        let follows =
            |first: &str, seconds: &[&str]| words.windows(2).any(|pair| pair[0] == first && seconds.contains(&pair[1]));
        let is_short_flag = |word: &&str| {
            word.strip_prefix('-').is_some_and(|letters| !letters.starts_with('-') && letters.contains('v'))
        };
        let with_volumes = words.iter().any(|word| word.starts_with("--volumes") || is_short_flag(word));
        // What follows these is a container's own command.
        let runs = words
            .iter()
            .take_while(|word| !["down", "rm", "prune", "volume"].contains(word))
            .any(|word| ["run", "exec"].contains(word));
        ["docker", "podman", "nerdctl", "docker-compose", "podman-compose"].contains(&self.program.as_str())
            && !runs
            && (follows("volume", &["rm", "remove", "prune"])
                || follows("system", &["reset"])
                || (with_volumes && has(&["down", "rm", "prune"])))
    }
}
