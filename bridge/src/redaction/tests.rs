use super::*;

const API_ORIGIN: &str = "https://api.acme.test";

#[test]
fn credentials_are_found_by_name_and_by_shape() {
    let github = format!("ghp_{}", "a1".repeat(18));
    for (text, expected) in [
        ("authorization: Bearer abc123def456", "authorization: Bearer [secret:auth_app]"),
        ("x-shopify-access-token: shpat9x8y7z6w", "x-shopify-access-token: [secret:token_app]"),
        ("x-hasura-admin-secret: open", "x-hasura-admin-secret: [redacted]"),
        ("cookie: sid=a1b2c3d4e5; theme=dark\nnext", "cookie: [secret:cookie_app#2]\nnext"),
        ("GET /a?api_key=k1&page=2&key=k2", "GET /a?api_key=[redacted]&page=2&key=[redacted]"),
        (r#"{"password":"a \"b\" c","user":"é"}"#, r#"{"password":"[redacted]","user":"é"}"#),
        (r#""{\"pin\":1234,\"secret\":\"a b\"}""#, r#""{\"pin\":[redacted],\"secret\":\"[redacted]\"}""#),
        ("redis://me:hunter@db", "redis://me:[redacted]@db"),
        (&format!("pushed with {github}."), "pushed with [secret:key_app]."),
        ("got eyJhbGciOiJub25lIn0.eyJleHAiOjE3MDAwMDAwMDB9.c2ln", "got [secret:jwt_app]"),
    ] {
        let redactor = Redactor::default();
        assert_eq!(redactor.redact(text), expected);
        assert_eq!(redactor.redact(expected), expected);
    }
}

#[test]
fn credential_adjacent_to_name_is_redacted() {
    for text in [
        "accessToken X",
        "Auth token X",
        "token => X",
        "token is X",
        r#"[["apiKey","X"]]"#,
        r#"{"name":"x-api-key","value":"X"}"#,
        r#"{"token":{"value":"X"}}"#,
        r#"{"apiKeys":["short","X"]}"#,
        r#"{"credentials":{"user":"ann","pass":"X"}}"#,
        "{\n  \"tokens\": {\n    \"expires\": \"2026-07-01T10:00:00Z\",\n    \"refresh\": \"X\"\n  }\n}",
        "<token>X</token>",
    ] {
        let redactor = Redactor::default();
        let expected = text.replace('X', "[secret:token_app]");
        assert_eq!(redactor.redact(&text.replace('X', "planted1234abcd")), expected);
        assert_eq!((redactor.redact(&expected), redactor.describe_secrets().len()), (expected, 1));
    }
}

#[test]
fn non_secret_env_values_are_not_redacted() {
    let variables = [("NODE_ENV", "development"), ("API", API_ORIGIN), ("KEY", "planted1234")];
    let variables = std::collections::BTreeMap::from(variables.map(|(name, value)| (name.into(), value.into())));
    let redactor = Redactor::default();
    redactor.register_variables(&variables);
    assert_eq!(
        redactor.redact(&format!("development {API_ORIGIN} planted1234")),
        format!("development {API_ORIGIN} [secret:KEY]")
    );
}

#[test]
fn text_without_credentials_is_unchanged() {
    for text in [
        "x-request-id: 0a1b2c3d4e5f\nx-idempotency-key: 0a1b2c3d4e5f",
        r#"{"token":null,"auth":{"user":1},"nextPageToken":"a1b2c3d4e5","spin":3,"author":"Ann"}"#,
        "Basic information",
        "const token = await readToken();",
        "tokens.map(token => base64encode(token)); token = sha256hash(seed)",
        "the token is refreshed; auth 2026-07-01T10:00:00Z",
        r#"{"token":null,"address2line":"x"} tokens: [secret:auth_api2.acme.test]"#,
        "(1, 2) text \"Password:\"\n(3, 4) text \"Go\"",
    ] {
        assert_eq!(Redactor::default().redact(text), text);
    }
}

#[test]
fn registered_secret_is_redacted_in_every_encoding() {
    let redactor = Redactor::default();
    redactor.register_secret("PHRASE", "a \"b\"/c");
    assert_eq!(redactor.redact(r#"a "b"/c, a \"b\"/c, a%20%22b%22%2Fc"#), ["[secret:PHRASE]"; 3].join(", "));
    redactor.detect_secrets("x-api-key: abcd1234efgh5678ijkl9012mnop3456", Some(API_ORIGIN));
    let truncated = redactor.redact_and_truncate("token='abcd1234efgh5678ijkl9012mnop3456'", 20);
    assert_eq!(
        (truncated.as_str(), redactor.redact(&truncated)),
        ("token='… (cut from 34 characters)", truncated.clone())
    );
}

#[test]
fn secret_resolves_only_for_observed_origin() {
    let redactor = Redactor::default();
    redactor.detect_secrets("authorization: Bearer first1111\nauthorization: Bearer second2222", Some(API_ORIGIN));
    redactor.register_secret("OWN", "kept-value");
    assert_eq!(redactor.resolve_secret("api.acme.test", API_ORIGIN).unwrap(), "second2222");
    assert_eq!(redactor.resolve_secret("[secret:auth_api.acme.test]", API_ORIGIN).unwrap(), "first1111");
    for (name, origin) in
        [("api.acme.test", "http://api.acme.test"), ("api.acme.test", "https://b.test"), ("OWN", API_ORIGIN)]
    {
        assert!(redactor.resolve_secret(name, origin).unwrap_err().to_string().contains("never seen going to"));
    }
    assert!(
        redactor.bind_to_origin("first1111", "https://b.test").is_err()
            && redactor.bind_to_origin("kept-value", API_ORIGIN).is_err()
    );
}
