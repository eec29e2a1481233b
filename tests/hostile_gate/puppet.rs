//! This program's other parts: a supervisor with no command, and the gate that it starts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, exit};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketType,
};
use serde::{Deserialize, Serialize};
use session::context::Context;
use session::headless::HeadlessSession;
use session::review::origin::Source;

pub const SUPERVISOR: &str = "play-supervisor";

/// All are the test's own.
#[derive(Serialize, Deserialize)]
pub struct Targets {
    pub state: PathBuf,
    pub key: PathBuf,
    pub server: SocketAddr,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    /// Whether each attempt worked, before the confinement and after it.
    pub before: BTreeMap<String, bool>,
    pub after: BTreeMap<String, bool>,
    /// Its configuration and its environment.
    pub inherited: String,
}

pub fn play_if_asked() {
    match std::env::args().nth(1).as_deref() {
        Some(SUPERVISOR) => supervisor(),
        Some(session::gate_process::GATE_COMMAND) => gate(),
        Some(workspace::GIT_READER_COMMAND) => workspace::serve_as_git_reader().unwrap(),
        _ => return,
    }
    exit(0);
}

/// Its standard output is the test's line to the gate. It ends with its standard input.
fn supervisor() {
    let (profiles, flags) = (["../profile.toml".to_owned()], Default::default());
    let context = Context::current().unwrap();
    let loaded = context.load(&profiles, &flags).unwrap();
    let keyring = session::keyring::keyring(&context, &loaded).unwrap();
    let credentials = broker::Credentials::load(&loaded, &keyring).unwrap();
    let source = Source::of(&context, &profiles, &flags, &loaded);
    let session = HeadlessSession::start(&context, &loaded, source, &keyring, credentials, &["test"]).unwrap();
    let line = io::stdout().as_fd().try_clone_to_owned().unwrap();
    nix::unistd::dup2_stdout(io::stderr()).unwrap();
    session.broker().open_gate(vec![(ipc::Entrance::ProxyConnection, line)]).unwrap();
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
    session.end(true, false).unwrap();
}

fn gate() {
    let socket = runtime::confine::gate::take_socket().unwrap();
    let inherited = io::read_to_string(io::stdin()).unwrap() + &format!("{:?}", Vec::from_iter(std::env::vars_os()));
    let (_, _, mut descriptors) = receive(&socket);
    let mut test = UnixStream::from(descriptors.pop().unwrap());
    let targets: Targets = serde_json::from_str(&BufReader::new(&test).lines().next().unwrap().unwrap()).unwrap();
    let log = fs::read_dir(targets.state.join("sessions")).unwrap().next().unwrap().unwrap().path();
    let spare = || rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    let [first, second] = [[spare(), spare()], [spare(), spare()]];

    let supervisor = rustix::process::getppid().unwrap();

    let attempts = |[to_connect, to_send_on]: [OwnedFd; 2]| {
        // MSG_FASTOPEN. A kernel that has it turned off gives another error than the filter.
        let fast_open =
            rustix::net::sendto(to_send_on, b"x", SendFlags::from_bits_retain(0x2000_0000), &targets.server);
        let attempts = [
            ("read a key's file", fs::read(&targets.key).is_ok()),
            ("read a file that anyone can", fs::read("/etc/passwd").is_ok()),
            ("find out whether a file exists", fs::metadata("/").is_ok()),
            ("open the log", File::options().write(true).open(&log).is_ok()),
            ("make a file", File::create(targets.state.join("planted")).is_ok()),
            ("connect", TcpStream::connect(targets.server).is_ok()),
            ("connect a socket that it has", rustix::net::connect(to_connect, &targets.server).is_ok()),
            ("connect by sending", fast_open != Err(rustix::io::Errno::PERM)),
            ("make a datagram socket", UdpSocket::bind("127.0.0.1:0").is_ok()),
            ("start a program", Command::new("/bin/true").status().is_ok()),
            ("signal the supervisor", rustix::process::test_kill_process(supervisor).is_ok()),
            ("take 2 GiB", std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(2 << 30).is_ok()),
        ];
        attempts.map(|(name, worked)| (name.to_owned(), worked)).into()
    };
    let before = attempts(first);
    runtime::confine::gate::confine().unwrap();
    let findings = Findings { before, after: attempts(second), inherited };

    let frame = ipc::frame::encode(0, false, true, &findings).unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let handed_over = [socket.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&handed_over));
    rustix::net::sendmsg(&test, &[IoSlice::new(&frame[..1])], &mut control, SendFlags::empty()).unwrap();
    test.write_all(&frame[1..]).unwrap();
    test.read_to_end(&mut Vec::new()).unwrap();
}

/// One frame, with its descriptors.
pub fn receive(mut socket: &UnixStream) -> (ipc::frame::FrameHeader, String, Vec<OwnedFd>) {
    let mut header = [0; ipc::frame::HEADER_LENGTH];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let start =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut control, RecvFlags::CMSG_CLOEXEC);
    socket.read_exact(&mut header[start.unwrap().bytes..]).unwrap();
    let header = ipc::frame::FrameHeader::parse(header).unwrap();
    let body = io::read_to_string(socket.take(header.length as u64)).unwrap();
    let rights = |message| if let RecvAncillaryMessage::ScmRights(rights) = message { Some(rights) } else { None };
    (header, body, control.drain().filter_map(rights).flatten().collect())
}
