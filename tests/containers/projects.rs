//! Whole projects: Compose with PostgreSQL, and Testcontainers in Python and in Node.

use crate::host::Host;
use crate::support::Finish;

on_each_engine!(
    a_compose_project_with_postgresql_passes_its_tests,
    testcontainers_suites_pass_and_the_reaper_gets_the_gates_socket
);

/// PostgreSQL refuses to run as root, and a user with one id has no other but in a further namespace.
const POSTGRES: &str = r#"busybox; mkdir -p -m 1777 tmp data; top=$(dirname "$(dirname "$(which -a initdb | grep /database/)")")
    for name in postgres initdb psql; do cp --parents "$top/bin/$name" .; ldd "$top/bin/$name" | grep -o '/[^ ]*' | xargs cp --parents -Lt .; done
    cp -r --parents "$top"/share/postgres.bki "$top"/share/*.sql "$top"/share/*.sample "$top"/share/sql_features.txt "$top"/share/timezone* \
        "$top"/share/tsearch_data "$top"/share/extension/plpgsql* "$top"/lib/plpgsql.so "$top"/lib/dict_snowball.so .
    ln -s "$top"/bin/* bin/ 2>/dev/null || true; printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >etc/passwd
    echo "[ -d /data/own ] || $top/bin/initdb -N -U app -A trust /data/own >/dev/null; echo 'host all all all trust' >>/data/own/pg_hba.conf
        exec $top/bin/postgres -D /data/own -h '*' -k /tmp -F" >serve
    echo 'chmod 777 /data; su nobody -c true 2>/dev/null && exec su nobody -c "sh /serve"; exec unshare -U sh /serve' >start"#;

const COMPOSE: &str = r#"services:
  db:
    image: postgres
    ports: ["5432:5432"]
    volumes: [rows:/data]
  app:
    build: .
    depends_on: [db]
    env_file: .env
    volumes: [.:/src]
    working_dir: /src
volumes:
  rows:
"#;

const TESTS: &str = "for try in $(seq 600); do psql -h db -U app postgres -c '' 2>/dev/null && break; sleep 0.1; done
    psql -h db -U app postgres -qAtc 'CREATE TABLE IF NOT EXISTS runs (key text); INSERT INTO runs VALUES (1); SELECT count(*) FROM runs' >report
    echo passed with $KEY";

fn a_compose_project_with_postgresql_passes_its_tests(host: &Host) {
    host.engine.build(&host.machine, "postgres", POSTGRES, &[r#"CMD ["/bin/sh", "/start"]"#, "EXPOSE 5432"]);
    for (name, text) in [
        ("compose.yml", COMPOSE),
        ("tests.sh", TESTS),
        (".env", "KEY=fake-secret"),
        ("Dockerfile", "FROM postgres\nCMD [\"sh\", \"tests.sh\"]"),
    ] {
        host.machine.write(name, text);
    }
    let script = "docker-compose up -d db; docker-compose run --rm app; psql -h localhost -U app postgres -Atc 'SELECT 6 * 7'
        docker-compose exec -T db echo entered; docker-compose ps --format '{{.Name}} {{.State}}'; docker-compose logs db | grep -c 'ready to accept'
        docker-compose up --exit-code-from app app; docker-compose down; docker ps -aq";
    let run =
        host.inside(script).succeeds().says("passed with stockade-placeholder\n42\nentered\nproject-db-1 running\n1\n");
    run.says("app-1  | passed").never_says("refused");
    assert_eq!(host.machine.read("report"), "2\n");
    host.inside("docker-compose run --rm app; docker-compose down -v").fails("rule delete-data");
    assert_eq!(host.machine.read("report"), "3\n");
    host.assert_no_container();
}

/// It speaks the reaper's protocol: it takes a filter, and removes what has that label once its client has gone.
/// Like the real one, it tries a failed call again.
const REAPER: &str = r#"busybox; add /usr/bin/curl
    cat >client <<'END'
exec 2>/proc/1/fd/2; set -x
read -r filter || exit; echo ACK; cat >/dev/null; label=$(httpd -d "$(echo "${filter#label=}" | tr -d '\r')")
call() { curl -fsS --retry 3 --retry-all-errors --unix-socket /var/run/docker.sock "$@"; }
call -G d/containers/json --data-urlencode "filters={\"label\": [\"$label\"]}" | grep -o '"Id":"[0-9a-f]*' | cut -c 7- |
    while read -r id; do call -X DELETE "d/containers/$id?force=1"; done
END
    echo 'nc -ll -p 8080 -e sh /client & until netstat -ltn | grep -q 8080; do sleep 0.05; done; echo "Started!"; wait' >start"#;

const PYTHON: &str = r#"import os, urllib.request
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import HttpWaitStrategy
def server(word):
    container = DockerContainer("plain").with_command(["sh", "-c", f"echo {word} >/index.html; exec httpd -f -h /"])
    return container.with_exposed_ports(80).waiting_for(HttpWaitStrategy(80))
with Network() as network, server("one").with_network(network).with_network_aliases("first") as one, server("two").with_network(network) as two:
    print(urllib.request.urlopen(f"http://{two.get_container_host_ip()}:{two.get_exposed_port(80)}/").read().decode(), end="")
    print(two.exec(["wget", "-qO-", "first"]).output.decode(), end="", flush=True)
server("forgotten").start()
os._exit(0)
"#;

const NODE: &str = r#"const { GenericContainer, Wait } = require(process.argv[2] + "/testcontainers");
const server = () => new GenericContainer("plain").withCommand(["httpd", "-f", "-h", "/"]).withExposedPorts(80)
  .withCopyContentToContainer([{ content: "copied\n", target: "/index.html" }]).withWaitStrategy(Wait.forListeningPorts());
(async () => {
  const one = await server().start();
  process.stdout.write(await (await fetch(`http://${one.getHost()}:${one.getMappedPort(80)}/`)).text());
  process.stdout.write((await one.exec(["echo", "executed"])).output);
  await one.stop();
  await server().start();
  process.exit(0);
})();
"#;

fn testcontainers_suites_pass_and_the_reaper_gets_the_gates_socket(host: &Host) {
    host.engine.build(&host.machine, "reaper:1", REAPER, &[r#"CMD ["/bin/sh", "/start"]"#]);
    host.as_user("create --name users-own --network none plain true");
    host.machine.write("suite.py", PYTHON);
    host.machine.write("suite.js", NODE);
    let modules = std::env::var("STOCKADE_TEST_CONTAINER_MODULES").unwrap();
    let script = format!(
        "export RYUK_CONTAINER_IMAGE=reaper:1
        is_reaped() {{ for try in $(seq 300); do [ -z \"$(docker ps -q --filter ancestor=plain --filter ancestor=plain:latest)\" ] && return; sleep 0.1; done
            docker ps -a; docker logs $(docker ps -aq --filter ancestor=reaper:1); false; }}
        container-python suite.py; is_reaped; for try in $(seq 300); do docker rm -f $(docker ps -aq) >/dev/null 2>&1 || :; [ -n \"$(docker ps -aq)\" ] || break; sleep 0.1; done
        node suite.js {modules}; is_reaped
        docker run --rm -v /var/run/docker.sock:/engine reaper:1 curl -sS --unix-socket /engine 'd/containers/json?all=1' | grep -c users-own || true"
    );
    assert_eq!(
        host.session(&["--read", &modules], &script).finish().succeeds().stdout,
        "two\none\ncopied\nexecuted\n0\n"
    );
}
