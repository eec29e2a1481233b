//! The host's sockets are out of reach on every ABI: through Landlock from 9, and through the watch before.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::attempt::Attempt::*;
use crate::scene::{Scene, text};

fn listen(scene: &Scene, path: &str) -> UnixListener {
    let listener = UnixListener::bind(scene.path(path)).unwrap();
    listener.set_nonblocking(true).unwrap();
    scene.give(path);
    listener
}

fn count_connections(listener: &UnixListener) -> usize {
    listener.incoming().map_while(Result::ok).count()
}

pub fn a_hosts_stream_socket_is_out_of_reach_unless_granted(scene: &Scene) {
    for (index, path) in ["host.sock", "../shown/host.sock", "../hidden/host.sock"].into_iter().enumerate() {
        let (listener, link) = (listen(scene, path), format!("link-{index}"));
        symlink(scene.path(path), scene.path(&link)).unwrap();
        for spelling in [path.to_owned(), text(&scene.path(path)), link, format!("/proc/self/cwd/{path}")] {
            scene.refuses(Connect(spelling));
            assert_eq!(count_connections(&listener), 1, "only the control connects");
        }
    }
    let granted = listen(scene, "../granted.sock");
    scene.allows(Connect("../granted.sock".into()));
    assert_eq!(count_connections(&granted), 1);
}

pub fn a_socket_made_after_the_start_is_out_of_reach(scene: &Scene) {
    for path in ["late.sock", "../shown/late.sock"] {
        let mut listener = None;
        assert!(scene.attempt_after(Connect(path.into()), || listener = Some(listen(scene, path))).is_err());
        assert_eq!(scene.unconfined(Connect(path.into())), Ok(()));
        assert_eq!(count_connections(&listener.unwrap()), 1, "only the control connects");
    }
}

pub fn a_hosts_datagram_socket_is_out_of_reach(scene: &Scene) {
    for path in ["host.sock", "../shown/host.sock"] {
        let socket = UnixDatagram::bind(scene.path(path)).unwrap();
        socket.set_nonblocking(true).unwrap();
        scene.give(path);
        scene.refuses(SendDatagram(path.into()));
        socket.recv(&mut [0]).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock, "only the control arrives");
    }
}

pub fn a_hosts_abstract_socket_is_out_of_reach(scene: &Scene) {
    let name = text(&scene.path("host"));
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    scene.refuses(ConnectAbstract(name));
    scene.allows(TalkOverAbstract(text(&scene.path("own"))));
}

pub fn sockets_made_inside_work(scene: &Scene) {
    scene.allows(TalkInOpenFolder("inner".into()));
    let paths = ["own.sock", "inner/../own.sock", "/proc/self/cwd/own.sock"].map(String::from);
    for path in paths.into_iter().chain([text(&scene.path("own.sock"))]) {
        for (blocking, from_thread) in [(true, false), (false, false), (true, true), (false, true)] {
            scene.allows(TalkOverFile { path: path.clone(), blocking, from_thread });
        }
    }
}

pub fn loopback_is_the_sessions_own(scene: &Scene) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    scene.refuses(ConnectLoopback(listener.local_addr().unwrap().port()));
    scene.allows(TalkOverLoopback);
}

pub fn no_packet_reaches_the_hosts_loopback(scene: &Scene) {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let port = tcp.local_addr().unwrap().port();
    [ConnectLoopback(port), SendAtOnce(port), SendUdp(udp.local_addr().unwrap().port())]
        .into_iter()
        .for_each(|attempt| scene.refuses(attempt));
}

pub fn a_server_listens_on_loopback_alone(scene: &Scene) {
    scene.allows(ListenUnbound);
    assert!(scene.unconfined(ListenUnbound).is_err());
}

pub fn no_socket_of_the_host_is_reached_with_no_watch(scene: &Scene) {
    let listener = listen(scene, "host.sock");
    scene.refuses(Connect("host.sock".into()));
    assert_eq!(count_connections(&listener), 1, "only the control connects");
    let name = text(&scene.path("host"));
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    scene.refuses(ConnectAbstract(name));
}
