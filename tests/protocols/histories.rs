//! The gate's verdict on a push, against `git merge-base`, on seeded random histories.

use crate::remote::{Remote, Transport};

const COMMITS: usize = 60;
const PAIRS: usize = 25;

/// With merges, several roots, equal dates and clocks that run backwards.
fn history(random: &mut fastrand::Rng) -> String {
    let commit = |index: usize| {
        let count = if index == 1 { 0 } else { [0, 1, 1, 1, 1, 1, 1, 2, 2, 3][random.usize(..10)] };
        let parents: String = (0..count)
            .map(|at| {
                format!(
                    "{} :{}\n",
                    if at == 0 { "from" } else { "merge" },
                    random.usize(index.saturating_sub(8).max(1)..index)
                )
            })
            .collect();
        let time = 1_700_000_000 + if random.u8(..4) == 0 { random.usize(..10_000_000) } else { index / 3 };
        format!(
            "commit refs/made/{index}\nmark :{index}\ncommitter T <t@example.test> {time} +0000\ndata <<E\n{index}\nE\n{parents}\n"
        )
    };
    (1..=COMMITS).map(commit).collect()
}

#[test]
fn a_push_passes_just_when_git_calls_it_a_fast_forward() {
    for seed in 0..4 {
        let (remote, mut random) = (Remote::new(Transport::Https, "sha1"), fastrand::Rng::with_seed(seed));
        let stream = remote.machine.write("../history", history(&mut random));
        let pairs: Vec<_> =
            (0..PAIRS).map(|_| [random.usize(1..=COMMITS / 2), random.usize(COMMITS / 3..=COMMITS)]).collect();
        let import = format!("git fast-import --quiet <{}", stream.display());
        let starts = pairs.iter().enumerate().map(|(at, [old, _])| format!("git branch pair-{at} refs/made/{old}\n"));
        remote.at_server(&format!("cd tool.git; {import}\n{}", starts.collect::<String>()));
        remote.machine.outside(&import);
        let each = |command: fn(usize, usize, usize) -> String| {
            let line = |(at, [old, new]): (usize, &[usize; 2])| {
                format!("{} && echo {old} {new} yes || echo {old} {new} no\n", command(at, *old, *new))
            };
            pairs.iter().enumerate().map(line).collect::<String>()
        };
        let by_git = remote
            .machine
            .outside(&each(|_, old, new| format!("git merge-base --is-ancestor refs/made/{old} refs/made/{new}")));
        let by_gate = remote.inside(&each(|at, _, new| format!("git push -qf origin refs/made/{new}:pair-{at}")));
        assert_eq!(by_gate.stdout, by_git.stdout, "seed {seed}: {}", by_gate.stderr);
        by_git.says("yes").says("no");
    }
}
