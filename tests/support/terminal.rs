//! A real terminal, with a program in it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, tcgetattr};

use super::{Machine, binary, wait_until};

pub struct Terminal {
    pub master: PtyMaster,
    pub device: File,
    pub screen: String,
    /// What a person would see.
    emulator: vt100::Parser,
    pub child: Child,
}

impl Terminal {
    /// Starts a program with a new terminal as its controlling one.
    pub fn start(machine: &Machine, program: &[&str]) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let path = ptsname_r(&master).unwrap();
        let device = File::from(nix::fcntl::open(path.as_str(), flags, nix::sys::stat::Mode::empty()).unwrap());
        let stream = || device.try_clone().unwrap();
        let mut command = machine.command("setsid");
        command.arg("--ctty").args(program).env("STOCKADE", binary());
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        Self { master, device, screen: String::new(), emulator: vt100::Parser::default(), child }
    }

    pub fn session(machine: &Machine, script: &str) -> Self {
        Self::start(machine, &[binary().to_str().unwrap(), "run", "--", "sh", "-ec", script])
    }

    /// Waits for the text, and forgets the screen up to its end.
    #[track_caller]
    pub fn shows(&mut self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.read();
            self.screen.find(text).map(|at| drop(self.screen.drain(..at + text.len()))).is_some()
        });
    }

    /// Waits until the text is in view, and returns all that is.
    #[track_caller]
    pub fn displays(&mut self, text: &str) -> String {
        wait_until(&format!("{text:?} is in view"), || {
            while self.read() {}
            self.emulator.screen().contents().contains(text)
        });
        self.emulator.screen().contents()
    }

    fn read(&mut self) -> bool {
        let mut bytes = [0; 4096];
        let count = self.master.read(&mut bytes).unwrap_or(0);
        let new = String::from_utf8_lossy(&bytes[..count]);
        print!("{}", new.replace('\x1b', "^["));
        self.screen += &new;
        self.emulator.process(&bytes[..count]);
        count > 0
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.device).unwrap().local_flags.intersects(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_until("the program has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
