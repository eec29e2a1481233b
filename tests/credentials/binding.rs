//! Where a credential may go, whose requests it serves, and the calls that would give the session another.

use crate::exchange::scene;
use crate::scene::{GET, Scene};
use crate::support::{Server, TestCa, reply};

/// The status of each request, given as curl's arguments.
fn codes(scene: &Scene, requests: &[&str]) -> String {
    let script: String =
        requests.iter().map(|request| format!("curl -s -o /dev/null -w '%{{http_code}} ' {request}\n")).collect();
    scene.run(&script).succeeds().stdout
}

#[test]
fn another_credential_is_refused_wherever_it_is_put() {
    let scene = scene("");
    let foreign = [
        "-H 'Authorization: Bearer fake-other' https://api.test/",
        "-H \"Authorization: Bearer $ORDERS_TOKEN\" -H 'Authorization: token fake-other' https://api.test/",
        "-u other:fake-other https://api.test/",
        "-H 'X-Api-Key: fake-other' https://api.test/",
        "--http1.1 -H 'PRIVATE-TOKEN: fake-other' https://api.test/",
        "'https://api.test/?a=1&access%5Ftoken=fake-other'",
        "\"https://api.test/?token=$ORDERS_TOKEN;sig=fake-other\"",
        "-d 'text=hello&access_token=fake-other' https://api.test/",
        "-H 'Transfer-Encoding: chunked' --http1.1 -d token=fake-other https://api.test/",
        "-X GET -d token=fake-other https://api.test/",
        "-F text=hello -F token=fake-other https://api.test/",
    ];
    assert_eq!(codes(&scene, &foreign), "403 ".repeat(foreign.len()));
    assert_eq!(scene.machine.verdicts(), vec!["deny foreign-credential"; foreign.len()]);
    assert_eq!((scene.api.connections(), scene.service.connections()), (0, 0));
    scene.run(&format!("get {}", foreign[3])).fails("its x-api-key header").never_says("fake-other");

    let own = [
        "-H \"Authorization: token $ORDERS_TOKEN\" -H \"X-Api-Key: $ORDERS_TOKEN\" https://api.test/",
        "-b session=fake-other \"https://api.test/?key=a%2Fb&access_token=$ORDERS_TOKEN\"",
        "-d 'text=a+token' https://api.test/",
        "-F text=token -F token=@/etc/passwd https://api.test/",
    ];
    assert_eq!(codes(&scene, &own), "200 ".repeat(own.len()));
    let seen = scene.api.seen();
    assert!(!format!("{seen:?}").contains("placeholder") && !seen[1].headers.contains_key("cookie"), "{seen:#?}");
    assert_eq!(seen[1].target, "/?key=a%2Fb");
}

#[test]
fn a_redirect_to_another_host_or_port_goes_without_the_credential() {
    let (scene, ca) = (scene(""), TestCa::new());
    let server = Server::start(Some(ca.tls(&["moved.test", "other.test"])), |request| async move {
        let mut moved = reply(if request.uri().query().is_some() { 302 } else { 200 }, "");
        moved.headers_mut().extend(request.uri().query().map(|to| (hyper::header::LOCATION, to.parse().unwrap())));
        moved
    });
    scene.machine.write("../moved.pem", &ca.pem);
    let host = |(name, more)| format!("[hosts.'{name}']\naddress = '{}'\nca = 'moved.pem'\n{more}\n", server.address);
    let hosts = [("moved.test", "credential = 'main'"), ("moved.test:8443", ""), ("other.test", "")].map(host).concat();
    scene.set_credential(&format!("{}\n{hosts}", crate::exchange::EXCHANGE));

    let follow = "get --location-trusted -H \"Authorization: Bearer $ORDERS_TOKEN\" https://moved.test/?https:/";
    scene.run(&format!("{follow}/other.test/; {follow}/moved.test:8443/")).succeeds();
    let is_real = |seen: &crate::support::Seen| seen.headers["authorization"].to_str().unwrap().contains("fake-minted");
    assert_eq!(server.seen().iter().map(is_real).collect::<Vec<_>>(), [true, false, true, false]);
}

#[test]
fn a_host_that_cannot_prove_its_name_gets_nothing() {
    let scene = scene("");
    let hosts = format!("[hosts.'impostor.test']\naddress = '{}'\ncredential = 'main'", scene.api.address);
    scene.set_credential(&format!("{}\n{hosts}", crate::exchange::EXCHANGE));
    scene.run(&format!("{GET}; get https://impostor.test/")).fails("TLS failed");
    assert_eq!(scene.api.seen().len(), 1);
}

#[test]
fn a_call_that_would_mint_a_further_credential_counts_as_reading_a_secret() {
    let scene = scene("");
    let minting = [
        "-X POST https://api.test/app/installations/7/access_tokens",
        "-X POST https://api.test/user//KEYS/",
        "-X POST https://api.test/api/v4/projects/1/deploy_tokens.json",
        "-X POST https://api.test/v1/projects/-/serviceAccounts/a%3AgenerateAccessToken",
        "-X POST https://api.test/subscriptions/1/storageAccounts/a/listKeys",
        "-X POST 'https://api.test/?restype=service&comp=userdelegationkey'",
        "https://api.test/api/v1/user/actions/runners/registration-token",
        "https://api.test/v1/database/creds/admin",
        "https://api.test/v1/aws/sts/deployer",
        "'https://api.test/v2/token?scope=repository:team/tool:pull'",
        "'https://api.test/secrets/database?api-version=7.4'",
        "-X POST https://api.test/api/v4/projects/1/triggers",
    ];
    assert_eq!(codes(&scene, &minting), "403 ".repeat(minting.len()));
    let verdicts = scene.machine.verdicts().into_iter().filter(|verdict| verdict != "allow read-state");
    assert_eq!(Vec::from_iter(verdicts), vec!["deny read-secret"; minting.len()]);
    let action = &scene.machine.records("decision")[0]["action"];
    assert_eq!([&action["verb"], &action["kind"]], ["read", "secret"]);
    scene.stockade(&["explain", "--url", "POST https://api.test/user/keys"]).exits(1).says("read-secret");

    let ordinary = [
        "https://api.test/repos/team/tool/keys",
        "-X PUT https://api.test/files/token",
        "-X POST https://api.test/count_tokens",
    ];
    assert_eq!(codes(&scene, &ordinary), "200 ".repeat(ordinary.len()));
}

#[test]
fn a_route_can_say_whether_its_reply_is_a_secret() {
    let scene = scene("");
    let routes =
        "routes = [{ match = 'POST /tokens', kind = 'host' }, { match = 'GET /export', kind = 'secret' }], access =";
    scene.machine.write("../profile.toml", scene.machine.read("../profile.toml").replace("access =", routes));
    assert_eq!(codes(&scene, &["-X POST https://api.test/tokens", "https://api.test/export"]), "200 403 ");
}

#[test]
fn a_route_can_vouch_for_a_parameter_that_only_looks_like_a_credential() {
    let scene = scene("");
    let routes = "routes = [{ match = 'GET /pages', query.token = '*' }, { match = '* /**' }], access =";
    scene.machine.write("../profile.toml", scene.machine.read("../profile.toml").replace("access =", routes));
    assert_eq!(codes(&scene, &["https://api.test/pages?token=2", "https://api.test/other?token=2"]), "200 403 ");
}
