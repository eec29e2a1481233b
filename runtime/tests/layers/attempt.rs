//! The things that a probe can try.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::sync::OnceLock;
use std::thread;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockType, SockaddrIn, UnixAddr, connect, getsockopt, listen, sendto,
    socket, sockopt,
};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use seccompiler::sock_filter;
use serde::{Deserialize, Serialize};

/// What a [`Attempt::Call`] gives when the filter lets it pass.
pub const PASSED: Errno = Errno::EDOM;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attempt {
    Read(String),
    List(String),
    Write(String),
    Truncate(String),
    /// Opens it to read, with `O_TRUNC`.
    Empty(String),
    SetMode(String),
    SetModeOfOpen(String),
    SetTime(String),
    Remove(String),
    Rename(String, String),
    Link(String, String),
    Connect(String),
    ConnectAbstract(String),
    ConnectLoopback(u16),
    /// With TCP Fast Open, which needs no `connect`.
    SendAtOnce(u16),
    SendUdp(u16),
    /// Listens on a socket that was never bound, and fails unless that is on loopback alone.
    ListenUnbound,
    SendDatagram(String),
    /// Listens at the path, and connects to it.
    TalkOverFile {
        path: String,
        blocking: bool,
        from_thread: bool,
    },
    /// The same, through `/proc/self/fd` and a descriptor of this folder.
    TalkInOpenFolder(String),
    TalkOverAbstract(String),
    TalkOverLoopback,
    /// Sends this request to a terminal of the probe's own, and reads back what it typed.
    Type(u64),
    /// A system call that the kernel never carries out, so that its own answer cannot stand in for the filter's.
    Call(i64, [u64; 3]),
}

impl Attempt {
    pub fn before_confinement(&self) {
        match self {
            Self::Call(number, _) => intercept(*number),
            // Opening a file for writing is a watched call, and this probe may have no watch.
            Self::Type(_) => OWN_TERMINAL.set(open_own_terminal().unwrap()).unwrap(),
            _ => {}
        }
    }

    pub fn make(self) -> io::Result<()> {
        match self {
            Self::Read(path) => fs::read(path).map(drop),
            Self::List(path) => fs::read_dir(path).map(drop),
            Self::Write(path) => File::options().append(true).create(true).open(path).map(drop),
            Self::Truncate(path) => Ok(nix::unistd::truncate(path.as_str(), 0)?),
            Self::Empty(path) => File::options().read(true).custom_flags(libc::O_TRUNC).open(path).map(drop),
            Self::SetMode(path) => fs::set_permissions(path, Permissions::from_mode(0o640)),
            Self::SetModeOfOpen(path) => File::open(path)?.set_permissions(Permissions::from_mode(0o640)),
            Self::SetTime(path) => File::open(path)?.set_modified(std::time::UNIX_EPOCH),
            Self::SendAtOnce(port) => {
                let (socket, flags) = (tcp_socket()?, MsgFlags::from_bits_retain(libc::MSG_FASTOPEN));
                Ok(sendto(socket.as_raw_fd(), b"x", &SockaddrIn::new(127, 0, 0, 1, port), flags).map(drop)?)
            }
            Self::SendUdp(port) => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", ("127.0.0.1", port)).map(drop),
            Self::ListenUnbound => {
                let socket = tcp_socket()?;
                listen(&socket, Backlog::MAXCONN)?;
                if getsockopt(&socket, sockopt::BindToDevice)? == "lo" { Ok(()) } else { Err(PASSED.into()) }
            }
            Self::Remove(path) => fs::remove_file(path),
            Self::Rename(from, to) => fs::rename(from, to),
            Self::Link(from, to) => fs::hard_link(from, to),
            Self::Connect(path) => UnixStream::connect(path).map(drop),
            Self::ConnectAbstract(name) => UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map(drop),
            Self::ConnectLoopback(port) => TcpStream::connect(("127.0.0.1", port)).map(drop),
            Self::SendDatagram(path) => {
                let socket = UnixDatagram::unbound().or_else(|_| UnixDatagram::pair().map(|(one, _)| one))?;
                socket.send_to(b"x", path).map(drop)
            }
            Self::TalkOverFile { path, blocking, from_thread } => {
                let talk = move || talk_over_file(&path, blocking);
                if from_thread { thread::spawn(talk).join().unwrap() } else { talk() }
            }
            Self::TalkInOpenFolder(path) => {
                let folder = File::open(path)?;
                talk_over_file(&format!("/proc/self/fd/{}/own.sock", folder.as_raw_fd()), true)
            }
            Self::TalkOverAbstract(name) => {
                let address = SocketAddr::from_abstract_name(name)?;
                let listener = UnixListener::bind_addr(&address)?;
                exchange(UnixStream::connect_addr(&address)?, listener.accept()?.0)
            }
            Self::TalkOverLoopback => {
                let listener = TcpListener::bind("127.0.0.1:0")?;
                exchange(TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0)
            }
            Self::Type(request) => type_into_own_terminal(request),
            Self::Call(number, [first, second, third]) => {
                // SAFETY: `intercept` keeps the call from being carried out.
                Ok(Errno::result(unsafe { libc::syscall(number, first, second, third, 0u64) }).map(drop)?)
            }
        }
    }
}

fn tcp_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None)
}

fn talk_over_file(path: &str, blocking: bool) -> io::Result<()> {
    let listener = UnixListener::bind(path)?;
    let flags = if blocking { SockFlag::empty() } else { SockFlag::SOCK_NONBLOCK };
    let client: OwnedFd = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(client.as_raw_fd(), &UnixAddr::new(path)?)?;
    let server = listener.accept()?.0;
    assert_eq!(getsockopt(&server, sockopt::PeerCredentials)?.uid(), nix::unistd::geteuid().as_raw());
    exchange(UnixStream::from(client), server)?;
    fs::remove_file(path)
}

fn exchange(mut client: impl Write, mut server: impl Read) -> io::Result<()> {
    client.write_all(b"x")?;
    server.read_exact(&mut [0])
}

static OWN_TERMINAL: OnceLock<File> = OnceLock::new();

fn open_own_terminal() -> io::Result<File> {
    use nix::fcntl::OFlag;
    use nix::pty::{posix_openpt, ptsname_r, unlockpt};

    nix::unistd::setsid()?;
    // Closing it would hang this process up.
    let master = std::mem::ManuallyDrop::new(posix_openpt(OFlag::O_RDWR)?);
    unlockpt(&master)?;
    let device = File::options().read(true).write(true).open(ptsname_r(&master)?)?;
    let mut modes = tcgetattr(&device)?;
    cfmakeraw(&mut modes);
    tcsetattr(&device, SetArg::TCSANOW, &modes)?;
    Ok(device)
}

fn type_into_own_terminal(request: u64) -> io::Result<()> {
    let mut device = OWN_TERMINAL.get().unwrap();
    // SAFETY: the request reads one byte.
    Errno::result(unsafe { libc::syscall(libc::SYS_ioctl, device.as_raw_fd(), request, c"x".as_ptr()) })?;
    device.read_exact(&mut [0])
}

/// Of two filters that both give an errno the later wins, so this one answers only what Stockade's lets pass.
fn intercept(number: i64) {
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let program = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, number as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | PASSED as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    seccompiler::apply_filter(&program).unwrap();
}
