//! `config.yaml`, `.env` and profiles, as people write and change them.

use serde_json::json;

use crate::stub::{Exchange, Stub};
use crate::user::User;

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
    std::fs::rename(user.path("config.yaml"), user.path("real.yaml")).unwrap();
    std::os::unix::fs::symlink("real.yaml", user.path("config.yaml")).unwrap();
    user.run("add a https://a.example").succeeds();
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
