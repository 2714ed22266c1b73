//! An `envFile` has the values that the app's own tools read from it.

use execbro_drivers::environment::dotenv::{self, Variables};
use serde_json::json;

use crate::support::*;

/// Each is the content of one file.
const FORMS: &[&str] = &[
    "A=plain",
    "A=My App",
    "A=it's",
    "A=it's\nB=Bob's",
    r#"A="C:\Users\me""#,
    r"A=C:\Users\me",
    r#"A="^\d+$""#,
    r#"A={"a": "b"}"#,
    r#"A={"a":"b"}"#,
    r#"A=["x","y"]"#,
    r#"A='{"a": "b"}'"#,
    "MY-KEY=1\nmy.key=2\nlower=3",
    "A=",
    "A=\nB=next",
    "A=\"\"\nB=''",
    "A = spaced  ",
    "  A=indented\n\tB=tabbed",
    "export A=exported\nexport B=\"two words\"",
    "# comment\n\nA=1\n# B=2",
    "A=value # comment",
    "A=value#fragment",
    "A=\"#ff0000\" # colour",
    "A=#ff0000",
    "A='  padded  '",
    "A=`back 'tick' \"quotes\"`",
    "A=\"one\\ntwo\"\nB='one\\ntwo'\nC=one\\ntwo",
    "A=\"-----BEGIN KEY-----\nabc==\n-----END KEY-----\"\nB=after",
    "A='one\ntwo'",
    "A=\"unterminated\nB=next",
    "A=a=b==",
    "A=https://example.test/path?a=1&b=2",
    "A=Café ☕ 日本語",
    "A=first\nA=second",
    "A=semi;colon|pipe>angle(paren)",
    "API_URL=https://example.test\nA=$API_URL/v1\nB=${API_URL}/v2\nC=\"$API_URL/v3\"\nD='$API_URL/v4'",
    "A=${UNSET:-fallback}\nB=${UNSET-fallback}\nC=${UNSET:-http://localhost:3000}",
    "A=${Z}/y\nZ=z",
    "A=${UNSET:-${Z:-inner}}\nB=${UNSET:-${ALSO_UNSET:-inner}}\nZ=z",
    "EMPTY=\nA=${EMPTY:-fallback}",
    "A=$B\nB=$C\nC=end",
    "A=$UNSET\nB=before${UNSET}after",
    r"A=pa\$\$word",
    "A=pa$$word\nB=5$\nC=$(date)",
    "A=$A",
    "A=$HOME/app\nB=${HOME:-none}",
];

/// Forms that dotenv accepts, and that the parser of Node, which Expo uses, reads differently.
const DOTENV_ONLY_FORMS: &[&str] =
    &["A: colon", r#"A="say \"hi\"""#, r#"A="a\rb""#, "A=\"a\" and \"b\"", "not an assignment\nA=1", "\u{feff}A=1"];

#[test]
fn values_match_dotenv_and_expo() {
    let env = TestEnvironment::new();
    let forms = FORMS.iter().map(|form| (*form, true)).chain(DOTENV_ONLY_FORMS.iter().map(|form| (*form, false)));
    let cases = Vec::from_iter(forms.flat_map(|(form, is_portable)| {
        [form.to_owned(), format!("{form}\n"), format!("{form}\n").replace('\n', "\r\n")]
            .map(|text| (text, is_portable))
    }));
    let paths = Vec::from_iter((0..cases.len()).map(|index| env.root.join(format!("{index}.env"))));
    cases.iter().zip(&paths).for_each(|((text, _), path)| write_file(path, text));
    let script = "const { parseEnvFiles } = require('@expo/env'), dotenv = require('dotenv');
        const results = JSON.parse(fs.readFileSync(0, 'utf8')).map((path) =>
            [dotenv.parse(fs.readFileSync(path)), parseEnvFiles([path]).env]);
        console.log(JSON.stringify(results));";
    let mut command = env.create_command("node");
    command.args(["-e", script]).current_dir(tool_path("project-tools")).env("HOME", std::env::var("HOME").unwrap());
    let references: Vec<(Variables, Variables)> =
        serde_json::from_str(&Output::from_command(&mut command, &json!(paths).to_string()).expect_success()).unwrap();

    assert_eq!(references.len(), cases.len());
    for (((text, is_portable), path), (from_dotenv, from_expo)) in cases.iter().zip(&paths).zip(references) {
        assert!(!from_dotenv.is_empty(), "{text:?}");
        assert_eq!(dotenv::parse(text.trim_start_matches('\u{feff}')), from_dotenv, "{text:?}");
        let expected = if *is_portable { from_expo } else { from_dotenv };
        assert_eq!(dotenv::read_file(path).unwrap(), expected, "{text:?}");
    }
}
