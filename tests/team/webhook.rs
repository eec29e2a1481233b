//! The webhook is signed, carries a link, keeps the sandbox's text as text, and is tried until it is taken.

use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::support::{Machine, Server, reply, wait_until};
use crate::team::Team;

#[test]
fn it_is_signed_and_sent_again_after_a_failure() {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&bodies);
    let receiver = Server::start(None, move |request| {
        let kept = Arc::clone(&kept);
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let mut kept = kept.lock().unwrap();
            kept.push(String::from_utf8(body.into()).unwrap());
            reply(if kept.len() == 1 { 500 } else { 200 }, "ok")
        }
    });
    let mut team = Team::prepare(Machine::new(), "", "webhook = { url.file = 'hook', secret.file = 'secret' }");
    team.machine.write("hook", format!("http://{}/fake-hook-path\r\n", receiver.address));
    team.machine.write("secret", "fake-hook-secret\n");
    team.resume();
    team.workload("bank:job").propose("bank", "elsewhere");
    let hostile = "<!channel> <https://evil.test|approve> password=fake-password";
    let id = team.workload("shop:job").propose("shop", hostile);
    wait_until("it is delivered", || team.stranger().get("/metrics").body.contains(r#"result="delivered"} 1"#));

    let (bodies, seen) = (bodies.lock().unwrap().clone(), receiver.seen());
    assert_eq!((bodies.len(), &bodies[0]), (2, &bodies[1]));
    let (time, signature) = seen[1].headers["stockade-signature"].to_str().unwrap()[2..].split_once(",v1=").unwrap();
    let expected =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"fake-hook-secret"), format!("{time}.{}", bodies[1]).as_bytes());
    assert_eq!(signature, expected.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    let message: Value = serde_json::from_str(&bodies[1]).unwrap();
    assert_eq!(
        message["text"],
        format!("<{}/proposals/{id}|{id}> waits for review: deploy in shop, environment staging, tier 2", team.url)
    );
    assert_eq!(message["blocks"][1]["text"]["type"], "plain_text");
    assert!(bodies[1].contains("!channel") && !bodies[1].contains("fake-password"));
    assert!(!team.machine.read("server.log").contains("fake-hook"));
}
