//! The host's readers of what a sandbox can write in a repository. An input's first byte picks a file, and the rest
//! takes that file's place. Another repository lies beside it, and nothing of that one may come out.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use tempfile::TempDir;
use workspace::{
    Edits, Effect, GitSettings, Journal, JournalHeader, Journals, Workspace, WorkspaceScan, git_config, reflog,
};

/// Long, so that no input holds it by chance.
const CANARY: &str = "canary-5f1c9e0b7a4d2c68";

const BEFORE: &str = r#"
commit() { echo "$1" >main.tf; git add .; git -c user.name=T -c user.email=t@t.test commit -qm "$1"; }
git init -qb main other; cd other; commit $CANARY; git config user.name $CANARY; cd ..
git init -qb main project; cd project; seq 200 >long; commit first; seq 201 >long; commit second; git gc -q
git remote add origin https://me:fake@git.test/r; git config include.path ../included
echo ../../../other/.git/objects >.git/objects/info/alternates; id=$(git rev-parse HEAD); echo $id >.git/refs/heads/main
printf '[user]\nname = T # x\n[includeIf "gitdir:~/"]\npath = more\n' | tee included >gitconfig; ln -s project/gitconfig ../.gitconfig
echo registry=https://a.test/ >.npmrc; echo 'A="b"' >prod.env"#;

const SESSION: &str = r#"
echo third >main.tf; git -c user.name=T -c user.email=t@t.test commit -qam third; echo open >main.tf
loose() { git rev-parse "$1" | sed 's|^..|.git/objects/&/|'; }
loose HEAD; loose HEAD^{tree}; loose HEAD:main.tf; ls .git/objects/pack/*.idx .git/objects/pack/*.pack
ls .git/HEAD .git/config .git/index .git/packed-refs .git/refs/heads/main .git/logs/HEAD .git/objects/info/alternates
ls included gitconfig .npmrc prod.env"#;

/// The first of the files that `SESSION` lists.
const LOOSE_OBJECTS: usize = 3;

struct Scene {
    _folder: TempDir,
    home: PathBuf,
    root: PathBuf,
    journal: Journal,
    files: Vec<(PathBuf, Vec<u8>)>,
}

thread_local! {
    static SCENE: Scene = Scene::new().expect("git can make two repositories");
}

impl Scene {
    fn new() -> std::io::Result<Self> {
        workspace::parse_git_data_in_process();
        let folder = tempfile::tempdir()?;
        let home = folder.path().canonicalize()?;
        let root = home.join("project");
        let run = |script: &str, place: &PathBuf| {
            let mut shell = Command::new("sh");
            let output =
                shell.args(["-ec", script]).current_dir(place).env("HOME", &home).env("CANARY", CANARY).output()?;
            assert!(output.status.success(), "{output:?}");
            std::io::Result::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        };
        run(BEFORE, &home)?;
        let classes = [vec![], vec![".npmrc".into(), "*.env".into()], vec![], vec!["*.tf".into()], vec![]];
        let header = JournalHeader { roots: vec![root.clone().into()], classes, ..JournalHeader::default() };
        let mut journal = Journals(home.join("journals")).begin("fuzz", header, u64::MAX);
        ["main.tf", ".git/refs/heads/main"]
            .iter()
            .try_for_each(|name| journal.save(&root.join(name), Effect::Replace))?;
        let paths = Vec::from_iter(run(SESSION, &root)?.lines().map(|name| root.join(name)));
        journal.save(&paths[0], Effect::Make)?;
        journal.settle_for_good(None)?;
        let files =
            paths.into_iter().map(|path| fs::read(&path).map(|bytes| (path, bytes))).collect::<Result<_, _>>()?;
        Ok(Self { _folder: folder, home, root, journal, files })
    }

    /// Returns all that would be shown to a session or copied into its workspace, and whether the session's open edit
    /// was told from its commit.
    fn read_everything(&self) -> (Vec<Vec<u8>>, bool) {
        let (mut workspace, classes) = (Workspace::enclosing(&self.root, &self.home), self.journal.header.files());
        workspace.admit(|_| false, &classes.secret);
        let mut shown =
            vec![format!("{:?}", (workspace.branch(), workspace.push_urls(&self.home, |_| false))).into_bytes()];
        let survey =
            WorkspaceScan::of(&workspace, &classes, &self.home, &self.home).expect("the workspace can be searched");
        for config in survey.git_configs.iter().chain(&survey.git_includes).filter(|path| path.starts_with(&self.root))
        {
            shown.extend(git_config::first_content(config));
        }
        shown.extend(survey.stand_ins.into_iter().map(|(_, content)| content));
        shown.extend(reflog::with_logins(&self.root.join(".git")).into_iter().map(|(_, content)| content));
        let settings = GitSettings::of_user(&workspace, &self.home, &|path| {
            workspace::resolve(path).is_ok_and(|way| way.real.starts_with(&self.root))
        });
        shown.extend(settings.map(|settings| settings.config));
        let edits = Edits::of_session(&self.journal, &workspace, None).expect("the guarded file can be read");
        let _ = (edits.added(&workspace), edits.mentions(&workspace));
        let old = edits.open.first().and_then(|edit| edit.old.as_ref()?.bytes.clone()).unwrap_or_default();
        let is_sound = old == b"third\n" && edits.committed.len() == 1;
        shown.push(old);
        (shown, is_sound)
    }
}

pub fn read(input: &[u8]) -> bool {
    let [choice, content @ ..] = input else { return false };
    let replace = |path: &PathBuf, bytes: &[u8]| {
        fs::remove_file(path).and_then(|()| fs::write(path, bytes)).expect("the scene can be written");
    };
    SCENE.with(|scene| {
        let place = usize::from(*choice) % scene.files.len();
        let (path, original) = &scene.files[place];
        let mut deflated = ZlibEncoder::new(Vec::new(), Compression::none());
        let deflated = deflated.write_all(content).and_then(|()| deflated.finish()).expect("memory can be written");
        replace(path, if place < LOOSE_OBJECTS { &deflated } else { content });
        let (shown, is_sound) = scene.read_everything();
        replace(path, original);
        // A fuzzer learns the strings that are compared, and may copy one into its input.
        let has_canary = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(CANARY);
        assert!(has_canary(content) || !shown.iter().any(|bytes| has_canary(bytes)), "the other repository was read");
        is_sound
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(place, (_, bytes)): (usize, &(PathBuf, Vec<u8>))| {
        let mut seed = vec![place as u8];
        let mut source: Box<dyn Read> =
            if place < LOOSE_OBJECTS { Box::new(ZlibDecoder::new(&bytes[..])) } else { Box::new(&bytes[..]) };
        source.read_to_end(&mut seed).expect("git's own objects are whole");
        seed
    };
    SCENE.with(|scene| scene.files.iter().enumerate().map(seed).collect())
}
