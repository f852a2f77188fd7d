use super::*;

fn answer(status: u16, headers: &[(&str, &str)], message: &str) -> Response<Vec<u8>> {
    let head =
        headers.iter().fold(Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    head.body(json!({"message": message}).to_string().into_bytes()).unwrap()
}

#[test]
fn a_rate_limit_is_told_from_a_refusal() {
    let seconds = |status, headers, message| pause_after(&answer(status, headers, message), 1).map(|it| it.as_secs());
    let (spent, left) = (("x-ratelimit-remaining", "0"), ("x-ratelimit-remaining", "9"));
    let reset = (jiff::Timestamp::now().as_second() + 1000).to_string();
    let (later, unspent) = ([spent, ("x-ratelimit-reset", &reset)], [left, ("x-ratelimit-reset", &reset)]);
    let (passed, both) = ([spent, ("x-ratelimit-reset", "5")], [later[0], later[1], ("retry-after", "7")]);
    assert!(seconds(403, &later, "").is_some_and(|seconds| (500..=1001).contains(&seconds)));
    assert_eq!([seconds(429, &passed, ""), seconds(403, &both, "")], [Some(1), Some(7)]);
    assert_eq!([seconds(403, &unspent, "a secondary rate limit"), seconds(429, &[], "")], [Some(120); 2]);
    assert_eq!([seconds(403, &unspent, "Resource not accessible"), seconds(404, &later, "")], [None; 2]);
}

#[test]
fn a_repository_is_two_plain_names() {
    assert!(["acme/shop", "a-b/c_d.js"].iter().all(|name| parse_repository(name).is_ok()));
    for name in ["", "acme", "acme/", "a/b/c", "../shop", "acme/..", "acme/shop?x", "https://example.test/a"] {
        assert!(parse_repository(name).is_err(), "{name}");
    }
}

#[test]
fn a_runner_may_reach_the_server_that_the_user_has_named() {
    let rules = |api: &str| network_rules(&api.parse().unwrap());
    assert_eq!(rules("https://git.example/api/v3"), ["github", "git.example:443"]);
    [API_URL, "http://localhost:81/api/v3"].iter().for_each(|api| assert_eq!(rules(api), ["github"]));
}
