//! `config.yaml`, `.env` and profiles, as people write and change them.

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{Host, User};

const TYPED: &str = "\
# My agent
model: big   # the good one
mcp_servers:
  # work
  one:
    url: https://one.example/mcp  # production
    auth: OAuth
  local:
    command: [npx, thing]

theme: {dark: yes}
";

#[test]
fn edits_keep_comments_other_keys_line_endings_and_the_bom() {
    for (bom, newline) in [("", "\n"), ("\u{feff}", "\r\n")] {
        let dressed = |text: &str| format!("{bom}{}", text.replace('\n', newline));
        let user = User::with_config(&dressed(TYPED));
        user.run("add two https://two.example/mcp").succeeds();
        user.run("disable one").succeeds();
        let edited = TYPED.replace("OAuth\n", "OAuth\n    enabled: false\n");
        let added = edited.replace("thing]\n", "thing]\n  two:\n    url: https://two.example/mcp\n    auth: oauth\n");
        assert_eq!(user.read("config.yaml"), dressed(&added));
        let list = user.list();
        assert_eq!(
            [&list[0]["state"], &list[1]["state"], &list[2]],
            [&json!("disabled"), &json!("needs-login"), &json!(null)]
        );
        user.run("remove two").succeeds();
        assert_eq!(user.read("config.yaml"), dressed(&edited));
    }
}

#[test]
fn a_server_can_be_added_to_and_removed_from_any_layout() {
    let layouts = [
        "",
        "# only a comment",
        "---\nmodel: big\n",
        "mcp_servers:\n",
        "mcp_servers:\nmodel: big\n",
        "mcp_servers:  # none yet\n  # old: gone\nmodel: big\n",
        "mcp_servers: {}\n",
        "mcp_servers: null\n",
        "mcp_servers: {a: {url: 'https://a.example'}}\n",
        "mcp_servers:\n    a:\n        url: https://a.example",
        "{\"mcp_servers\": {}}",
        "{\"model\": \"big\"}",
        "model: big # kept\nlist:\n- a\nnote: |\n  text\n# last\n",
    ];
    for layout in layouts {
        for name in ["new", "true", "12", "a: #b"] {
            let user = User::with_config(layout);
            let before = user.list();
            let ran = user.run(&format!("add '{name}' 'https://new.example/mcp?x=1#y' -H 'X-Team: a: #b'"));
            assert_eq!(ran.status, 0, "{layout:?} {ran:?}");
            assert_eq!(user.list().as_array().unwrap().last().unwrap()["name"], name, "{layout:?}");
            for verb in ["disable", "enable", "remove"] {
                let ran = user.run(&format!("{verb} '{name}'"));
                assert_eq!(ran.status, 0, "{verb} {layout:?} {ran:?}");
            }
            assert_eq!(user.list(), before);
            assert_eq!(user.read("config.yaml").matches("# ").count(), layout.matches("# ").count(), "{layout:?}");
        }
    }
}

#[test]
fn an_edit_that_would_reach_another_entry_is_refused() {
    let config = "mcp_servers:\n  a: &shared\n    url: https://a.example\n  b: *shared\n";
    let user = User::with_config(config);
    user.run("disable a").fails_with("by hand");
    user.run("disable b").fails_with("by hand");
    assert_eq!(user.read("config.yaml"), config);
}

#[test]
fn servers_added_at_the_same_moment_are_all_kept() {
    let user = User::with_config("");
    let add = |n| user.command(&format!("add s{n} https://s{n}.example")).stdout(std::process::Stdio::null()).spawn();
    for mut child in (0..12).map(add).collect::<Result<Vec<_>, _>>().unwrap() {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(user.list().as_array().unwrap().len(), 12);
}

#[cfg(unix)]
#[test]
fn a_linked_config_stays_a_link() {
    let user = User::with_config("");
    std::fs::remove_file(user.path("config.yaml")).unwrap();
    std::os::unix::fs::symlink("real.yaml", user.path("config.yaml")).unwrap();
    user.run("add a https://a.example").succeeds();
    user.run("add b https://b.example").succeeds();
    assert!(user.path("config.yaml").is_symlink() && user.read("real.yaml").contains("a.example"));
}

#[test]
fn names_that_would_share_token_files_are_refused() {
    let user = User::with_config("mcp_servers:\n  a.b: {url: 'https://a.example'}\n");
    user.run("add A_b https://b.example").fails_with("share its token files");
    user.run("add a.b https://b.example").fails_with("another URL");
    user.write("config.yaml", "mcp_servers:\n  a.b: {url: 'https://a.example'}\n  a b: {url: 'https://b.example'}\n");
    user.run("test a.b").fails_with("rename one");
}

#[test]
fn variables_come_from_the_env_file_first_and_values_stay_text() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::of(&stub.url, "headers: {A: 'x ${ONE}', B: '${env:TWO}', C: 1234.5600, D: no}");
    user.write(".env", "\u{feff}export ONE=\"fi$le\"\r\n");
    assert!(user.command("test lab").env("ONE", "process").env("TWO", "two").output().unwrap().status.success());
    let headers = &stub.seen()[0].headers;
    assert_eq!(["a", "b", "c", "d"].map(|name| &headers[name]), ["x fi$le", "two", "1234.5600", "no"]);

    user.run("test lab").fails_with("headers.B: the variable TWO is set neither");
    assert!(stub.seen().is_empty());
}

#[test]
fn a_bad_value_is_named_and_spoils_no_other_server() {
    let user = User::with_config(
        "mcp_servers:\n  a: {url: 'https://a.example', oauth: {flow: magic}}\n  b: {url: 'https://b.example'}\n  c:\n",
    );
    user.run("test a").fails_with("server a: oauth.flow must be one of `browser`, `device`, `client_credentials`");
    user.run("test c").fails_with("url is missing");
    user.run("test d").fails_with("no server named \"d\"");
    assert_eq!([0, 1, 2].map(|row| user.list()[row]["state"].clone()), ["broken", "static", "broken"]);
}

#[test]
fn an_entry_of_the_wrong_shape_spoils_no_other_server() {
    for (entry, complaint) in [
        ("{url: 'https://a.example', oauth: true}", "oauth must be a mapping"),
        ("{url: 'https://a.example', headers: [x]}", "headers must be a mapping"),
        ("{url: 'https://a.example', headers: {A: {b: c}}}", "headers.A must be one value"),
        ("{url: [a, b]}", "url must be one value"),
        ("https://a.example", "must be a mapping"),
        ("{URL: 'https://a.example'}", "did you mean `url`"),
    ] {
        let user = User::with_config(&format!("mcp_servers:\n  a: {entry}\n  b: {{url: 'https://b.example'}}\n"));
        user.run("test a").fails_with(complaint);
        assert_eq!([0, 1].map(|row| user.list()[row]["state"].clone()), ["broken", "static"]);
        if entry.starts_with('{') {
            user.run("disable a").succeeds();
            assert_eq!(user.list()[0]["state"], "disabled");
        }
    }
}

#[test]
fn what_hermes_reads_is_read_the_same_and_draws_no_warning() {
    let stub = Stub::start(Exchange::serve_plainly);
    let entries: String = (0..150).map(|n| format!("  s{n}: {{<<: *base, url: '{}'}}\n", stub.url)).collect();
    let base = "base: &base\n  headers: {A: &n 0x1F, B: *n, C: 1e3, D: é}\n  oauth: []\n  tools: {include: [a]}\n  trust: full";
    let user = User::with_config(&format!("model: a\nmodel: b\n{base}\nmcp_servers:\n{entries}"));
    assert_eq!(user.run("test s149").err, "");
    let headers = &stub.seen()[0].headers;
    assert_eq!(["a", "b", "c", "d"].map(|name| &headers[name]), ["0x1F", "0x1F", "1e3", "é"]);

    user.write("config.yaml", "mcp_servers:\n  a: {url: x}\n  a: {url: y, url: 'https://last.example'}\n");
    let ran = user.run("list");
    assert!(ran.out.contains("last.example") && ran.err.matches("more than once").count() == 2, "{ran:?}");
}

#[test]
fn a_misspelt_key_is_named_and_one_that_restricts_a_login_stops_it() {
    let stub = Stub::start(Exchange::serve_plainly);
    for (setting, warning, is_stopped) in [
        ("enabeld: false", "`enabeld` is not a setting (did you mean `enabled`?)", true),
        ("oauth: {isuer: x}", "(did you mean `oauth.issuer`?)", true),
        ("oauth: {scopes: [a]}", "(did you mean `oauth.scope`?)", true),
        ("oauth: {clientId: a}", "(did you mean `oauth.client_id`?)", true),
        ("scope: a", "(did you mean `oauth.scope`?)", true),
        ("oauth.scope: a", "must be `scope` under `oauth:`", true),
        ("oauth: {callbackPort: 1}", "(did you mean `oauth.redirect_port`?)", false),
        ("timeuot: 1", "(did you mean `timeout`?)", false),
        ("colour: red", "`colour` is not a setting\n", false),
    ] {
        let user = User::with_config(&format!("mcp_servers:\n  lab: {{url: '{}', {setting}}}\n", stub.url));
        let ran = user.run("test lab");
        assert!(ran.status == 0 && ran.err.contains(warning), "{setting}: {ran:?}");
        stub.seen();
        assert_eq!(user.run("login lab --no-browser").err.contains("no login was begun"), is_stopped, "{setting}");
        assert_eq!(stub.seen().is_empty(), is_stopped, "{setting}");
    }
}

#[test]
fn add_and_login_write_settings_and_refuse_wrong_ones() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::with_config("");
    let add = format!("add 2024-01-01 {}", stub.url);
    user.run(&format!("{add} --set oauth.isuer=x")).fails_with("did you mean `oauth.issuer`");
    user.run(&format!("{add} --set timeout=soon")).fails_with("timeout must be a number");
    assert_eq!(user.read("config.yaml"), "");

    user.run(&format!("{add} --set oauth.client_id=12 --set timeout=5")).succeeds();
    user.run(&format!("{add} --set oauth.authorize_params.a.b=no")).succeeds();
    user.run("login 2024-01-01 --set auth=none --set oauth.cimd=false").succeeds();
    let oauth = "client_id: \"12\"\n      authorize_params:\n        a.b: \"no\"\n      cimd: false";
    let entry = format!("url: {}\n    auth: none\n    oauth:\n      {oauth}\n    timeout: 5", stub.url);
    assert_eq!(user.read("config.yaml"), format!("mcp_servers:\n  \"2024-01-01\":\n    {entry}\n"));
    user.run("add 2025-01-01 https://b.example").succeeds();
    assert!(user.read("config.yaml").contains("\"2025-01-01\":"));
}

#[test]
fn an_errors_advice_is_a_command_to_paste() {
    let stub = Stub::start(|it| match it.request.path.as_str() {
        "/mcp" => it.reply("401 No", ""),
        path if path.contains("protected-resource") => {
            let issuer = format!("http://{}", it.socket.local_addr()?);
            it.reply("200 OK", json!({ "resource": "https://other.example/a;b", "authorization_servers": [issuer] }))
        }
        _ => it.reply("404 No", ""),
    });
    let user = User::with_config("");
    let error = user.run(&format!("login lab --url {} --no-browser", stub.url)).fails_with("oauth.resource");
    let command = error.split_once("run: mcp-grant ").unwrap().1;
    assert!(!user.run(command).fails_with("").contains("oauth.resource"));
    assert!(user.read("config.yaml").contains("resource: https://other.example/a;b\n"));
}

#[test]
fn a_comment_stays_with_the_block_that_it_ends() {
    let config = "mcp_servers:\n  a:\n    url: https://a.example\n    oauth:\n      scope: x\n      # cimd: false\n";
    let user = User::with_config(config);
    user.run("disable a").succeeds();
    assert_eq!(user.read("config.yaml"), format!("{config}    enabled: false\n"));
}

#[cfg(unix)]
#[test]
fn a_secret_is_written_only_to_a_private_file() {
    use std::os::unix::fs::PermissionsExt;

    for (option, mode) in [
        ("-H 'Authorization: Bearer ${KEY}'", 0o644),
        ("--set oauth.scope=read", 0o644),
        ("-H 'X-Anything: hunter22'", 0o600),
        ("--set oauth.client_secret=hunter22", 0o600),
        ("--set 'url=https://a-long-host-name-1.example/${THE_VENDORS_API_KEY}/mcp?k=${KEY}'", 0o644),
        ("--set url=https://a.example/k3y0123456789abcdef/mcp", 0o600),
        ("--set 'url=https://a.example/mcp?key=hunter22&team=${TEAM}'", 0o600),
    ] {
        let user = User::with_config("mcp_servers: {}\n");
        std::fs::set_permissions(user.path("config.yaml"), PermissionsExt::from_mode(0o644)).unwrap();
        user.run(&format!("add a https://a.example {option}")).succeeds();
        assert_eq!(user.path("config.yaml").metadata().unwrap().permissions().mode() & 0o777, mode, "{option}");
    }
}

#[test]
fn a_value_that_has_run_into_its_key_is_not_shown() {
    for slip in ["client_secret:hunter22", "client_secret=hunter22"] {
        let warning = User::of("https://a.example", &format!("oauth: {{{slip}}}")).run("list").err;
        assert!(warning.contains("did you mean `oauth.client_secret`") && !warning.contains("hunter22"), "{warning}");
    }
}

#[test]
fn a_keys_passphrase_is_never_shown() {
    let user = User::of("https://127.0.0.1:0/mcp", "client_cert: [cert.pem, key.pem, hunter22]");
    user.write("cert.pem", "");
    for (key, complaint) in [("", "TLS"), ("-----BEGIN ENCRYPTED PRIVATE KEY-----", "has a passphrase")] {
        user.write("key.pem", key);
        assert!(!user.run("test lab --verbose").fails_with(complaint).contains("hunter22"));
    }
}

#[test]
fn variables_have_defaults_and_the_env_file_is_read_as_hermes_reads_it() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::of(&stub.url, "headers: {A: '${SET:-no}', B: '${UNSET:-http://b}', C: '${JOINED}'}");
    user.write(".env", "SET=a\nJOINED=x-${SET}\nPEM=\"one\nSET=inside\n\"\nSPOILT=${UNSET}\n");
    user.run("test lab").succeeds();
    let headers = &stub.seen()[0].headers;
    assert_eq!(["a", "b", "c"].map(|name| &headers[name]), ["a", "http://b", "x-a"]);
    user.write(".env", "SET='open\nJOINED='x'\n");
    user.run("test lab").fails_with("the quote around SET in .env is never closed");
    let doubled: String = (0..60).map(|_| "SET=${SET}${SET}\n").collect();
    user.write(".env", &format!("SET=x\n{doubled}"));
    user.run("test lab").fails_with("multiply");
}

#[test]
fn a_name_too_long_for_a_file_is_refused_and_can_be_removed() {
    let name = "服".repeat(90);
    let user = User::with_config("");
    user.run(&format!("add {name} https://a.example")).fails_with("too long");
    user.write("config.yaml", &format!("mcp_servers:\n  {name}: {{url: 'https://a.example'}}\n"));
    user.run(&format!("remove {name}")).succeeds();
}

#[test]
fn an_entry_that_cannot_be_removed_keeps_its_login() {
    let user = User::with_config("all: &all\n  a: {url: 'https://a.example'}\nmcp_servers: *all\n");
    user.write("mcp-tokens/a.json", r#"{"access_token": "kept"}"#);
    user.run("remove a").fails_with("by hand");
    assert_eq!(user.run("token a").succeeds(), "kept\n");
}

#[test]
fn each_hosts_snippet_works_with_no_environment() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::with_config("");
    user.run(&format!("add 'my lab' {} --no-auth -p work", stub.url)).succeeds();
    let snippet = |host: &str| user.run(&format!("snippet 'my lab' {host} -p work")).succeeds();
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    for entry in [
        json(&snippet("claude-desktop"))["mcpServers"]["my_lab"].take(),
        json(&snippet("cursor"))["mcpServers"]["my_lab"].take(),
        json(&snippet("vscode"))["servers"]["my_lab"].take(),
        json(shlex::split(&snippet("claude-code")).unwrap().last().unwrap()),
        toml::from_str::<Value>(&snippet("codex")).unwrap()["mcp_servers"]["my_lab"].take(),
    ] {
        let mut command = std::process::Command::new(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().filter_map(Value::as_str)).env_clear().current_dir("/");
        assert_eq!(Host::of(command).initialized().ask("tools/list", json!({}))["result"], json!({ "tools": [] }));
    }
}

#[test]
fn a_snippet_carries_the_network_variables_and_names_what_a_host_would_lose() {
    let user = User::of("https://a.example", "headers: {A: '${KEY}'}");
    let variables = [("KEY", "hunter22"), ("https_proxy", "http://p.example"), ("ALL_PROXY", "http://u:hunter22@p")];
    let output = user.command("snippet lab cursor").envs(variables).output().unwrap();
    let (out, err) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    let env = serde_json::from_str::<Value>(&out).unwrap()["mcpServers"]["lab"]["env"].take();
    assert_eq!(env, json!({ "HTTPS_PROXY": "http://p.example" }));
    assert!(err.contains("pass KEY on") && err.contains("ALL_PROXY") && !err.contains("hunter22"), "{err}");
}

#[test]
fn a_syntax_error_gives_its_line_and_quotes_no_secret() {
    let user = User::with_config("mcp_servers:\n  a:\n    oauth:\n      client_secret: hunter22\n     scope: x\n");
    assert!(!user.run("list").fails_with("line 5").contains("hunter22"));
}

#[test]
fn a_static_header_takes_the_place_of_a_login_and_is_never_shown() {
    let stub = Stub::start(|it| match it.request.headers["authorization"].as_str() {
        "Bearer good-key" => it.serve_plainly(),
        _ => it.reply("401 No", "wrong-key is \u{1b}[31munknown"),
    });
    let user = User::with_config("");
    user.run(&format!("add lab {} -H 'Authorization: Bearer ${{KEY}}'", stub.url)).succeeds();
    user.write(".env", "KEY=good-key");
    assert_eq!(user.run("login lab").succeeds(), "Logged in to lab: 0 tools.\n");
    user.write(".env", "KEY=wrong-key");
    user.run("test lab --verbose").fails_with("HTTP 401, [secret] is [31munknown; check its `headers`");
}

#[test]
fn profiles_share_nothing_and_errors_name_the_profile() {
    let user = User::with_config("mcp_servers:\n  lab: {url: 'https://a.example', auth: oauth}\n");
    user.write("mcp-tokens/lab.json", r#"{"access_token": "of-the-default"}"#);
    user.run("test lab --profile work").fails_with("no server named");
    user.run("add lab https://a.example -p work").succeeds();
    let ran = user.run("token lab -p work");
    assert!(ran.status == 3 && ran.err.contains("mcp-grant login lab --profile work"), "{ran:?}");
    assert_eq!(user.list()[0]["state"], "ready");
    user.write("active_profile", "work\r\n");
    assert_eq!(user.list()[0]["state"], "needs-login");
    let inner = user.path("profiles/work");
    assert!(user.run(&format!("list --home '{}' -p default", inner.display())).succeeds().contains("ready"));
    user.run("list -p ../up").fails_with("not a profile name");
}

#[test]
fn the_hermes_flag_finds_that_agents_home() {
    let user = User::with_config("");
    user.write(".hermes/config.yaml", TYPED);
    assert!(user.run("list --hermes").succeeds().contains("https://one.example/mcp"));
}

#[test]
fn a_damaged_token_file_is_reported_unquoted_and_left_alone() {
    let user = User::with_config("mcp_servers:\n  lab: {url: 'https://a.example', auth: oauth}\n");
    for damaged in
        [r#"{"access_token": "hunter22"#, r#""hunter22""#, r#"{"access_token": "hunter22", "token_type": "DPoP"}"#, ""]
    {
        user.write("mcp-tokens/lab.json", damaged);
        let error = user.run("test lab").fails_with("lab.json is damaged");
        assert!(!error.contains("hunter22") && !error.contains("mcp-grant login"), "{error}");
        assert_eq!(user.read("mcp-tokens/lab.json"), damaged);
    }
}

#[test]
fn five_hundred_servers_can_be_listed_and_edited() {
    let entry = |n| format!("  s{n}:  # number {n}\n    url: https://s{n}.example/mcp\n    auth: oauth\n");
    let user = User::with_config(&format!("mcp_servers:\n{}", (0..500).map(entry).collect::<String>()));
    user.run("disable s499").succeeds();
    assert_eq!(user.list()[499]["state"], "disabled");
    assert_eq!(user.read("config.yaml").matches("# number").count(), 500);
}

#[test]
fn usage_errors_exit_with_2_and_completions_name_the_commands() {
    let user = User::with_config("");
    assert_eq!(user.run("login lab --device --detach").status, 2);
    assert_eq!(user.run("reauth").status, 2);
    assert!(user.run("completions bash").succeeds().contains("doctor"));
}
