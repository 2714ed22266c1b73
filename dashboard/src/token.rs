//! The token, and the signatures for clients that cannot send it: a sign-in link, a `<video>`.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, anyhow, ensure};
use execbro_disk::{Durability, Home, Lock, write_atomic};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const TOKEN_VARIABLE: &str = "EXECBRO_DASHBOARD_TOKEN";
const MIN_TOKEN_LENGTH: usize = 32;
const SECONDS_PER_HOUR: i64 = 3600;

/// Implements neither `Debug` nor `Display`, so that the secret cannot be logged.
pub struct Token {
    secret: String,
    used_codes: Mutex<BTreeSet<String>>,
    /// A code created before this time may have been redeemed by a previous process.
    loaded_at: Timestamp,
}

fn generate_random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system has no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}

/// Compares digests, so that timing does not reveal even the length.
fn is_equal_constant_time(left: &[u8], right: &[u8]) -> bool {
    Sha256::digest(left)[..].ct_eq(&Sha256::digest(right)[..]).into()
}

impl Token {
    pub const SIGN_IN_MINUTES: i64 = 15;

    /// From the environment, else from its file, which is made if there is none.
    pub fn load(home: &Home) -> Result<Self> {
        if let Some(secret) = std::env::var_os(TOKEN_VARIABLE).filter(|secret| !secret.is_empty()) {
            return Self::new(&secret.to_string_lossy(), TOKEN_VARIABLE);
        }
        let file = home.dashboard_token();
        let _creation_lock = Lock::acquire(&home.lock("dashboard-token"))?;
        if !file.exists() {
            // A new file is readable only by its owner.
            write_atomic(&file, (generate_random_hex::<32>()? + "\n").as_bytes(), Durability::Synced)?;
        }
        if fs_err::metadata(&file)?.permissions().mode() & 0o077 != 0 {
            tracing::warn!(
                "others can read the token, with which they can run code here: chmod 600 {}",
                file.display()
            );
        }
        Self::new(&String::from_utf8_lossy(&fs_err::read(&file)?), &file.display().to_string())
    }

    fn new(text: &str, source: &str) -> Result<Self> {
        let secret = text.trim_start_matches('\u{feff}').trim();
        let hint = "`openssl rand -hex 32` makes a good one";
        ensure!(
            secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token in {source} has spaces or characters outside ASCII, which a header cannot carry; {hint}"
        );
        ensure!(
            secret.len() >= MIN_TOKEN_LENGTH,
            "the token in {source} is shorter than {MIN_TOKEN_LENGTH} characters; {hint}"
        );
        Ok(Self { secret: secret.to_owned(), used_codes: Mutex::default(), loaded_at: Timestamp::now() })
    }

    pub(crate) fn matches_secret(&self, provided: &[u8]) -> bool {
        is_equal_constant_time(self.secret.as_bytes(), provided)
    }

    /// `EXPIRY.SIGNATURE`, for exactly this subject.
    fn compute_signature(&self, subject: &[&str], expiry: i64) -> String {
        let mut mac = Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length");
        mac.update(serde_json::json!([subject, expiry]).to_string().as_bytes());
        format!("{expiry}.{}", hex::encode(&mac.finalize().into_bytes()[..16]))
    }

    pub(crate) fn verify_signature(&self, subject: &[&str], signature: &str, now: Timestamp) -> bool {
        let expiry = signature.split('.').next().and_then(|expiry| expiry.parse().ok()).unwrap_or(0);
        is_equal_constant_time(self.compute_signature(subject, expiry).as_bytes(), signature.as_bytes())
            && now.as_second() < expiry
    }

    /// Valid for one to two hours. The signature is constant for an hour, so that a browser can cache the response.
    pub(crate) fn sign(&self, subject: &[&str], now: Timestamp) -> String {
        self.compute_signature(subject, (now.as_second() / SECONDS_PER_HOUR + 2) * SECONDS_PER_HOUR)
    }

    /// Returns a short-lived code for a link, so that terminal scrollback and browser history contain no lasting
    /// secret.
    pub fn create_sign_in_code(&self, now: Timestamp) -> Result<String> {
        let nonce = format!("{:x}-{}", now.as_microsecond(), generate_random_hex::<2>()?);
        Ok(format!(
            "{nonce}.{}",
            self.compute_signature(&["sign-in", &nonce], now.as_second() + Self::SIGN_IN_MINUTES * 60)
        ))
    }

    /// The token itself, once for each code.
    pub(crate) fn redeem_code(&self, code: &str, now: Timestamp) -> Option<&str> {
        let (nonce, signature) = code.split_once('.')?;
        let created_at = i64::from_str_radix(nonce.split('-').next()?, 16).ok()?;
        let is_valid = created_at >= self.loaded_at.as_microsecond()
            && self.verify_signature(&["sign-in", nonce], signature, now)
            && self.used_codes.lock().insert(code.to_owned());
        is_valid.then_some(&self.secret)
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    fn create_token(letter: &str) -> Token {
        Token::new(&letter.repeat(MIN_TOKEN_LENGTH), "a test").unwrap()
    }

    #[test]
    fn signature_is_valid_for_subject_until_expiry() {
        let signer = create_token("a");
        let now = Timestamp::now();
        let signature = signer.sign(&["task", "file"], now);
        assert!(signer.verify_signature(&["task", "file"], &signature, now + 59.minutes()));
        assert!(!signer.verify_signature(&["task", "file"], &signature, now + 2.hours()));
        assert!(!signer.verify_signature(&["task", "file"], &format!("9{signature}"), now));
        assert!(!signer.verify_signature(&["taskf", "ile"], &signature, now));
        assert!(!create_token("b").verify_signature(&["task", "file"], &signature, now));
    }

    #[test]
    fn sign_in_code_is_single_use_and_expires() {
        let signer = create_token("a");
        let now = Timestamp::now();
        let code = signer.create_sign_in_code(now).unwrap();
        assert_eq!(signer.redeem_code(&code, now + 16.minutes()), None);
        assert_eq!(signer.redeem_code(&code, now + 14.minutes()), Some(&*signer.secret));
        assert_eq!(signer.redeem_code(&code, now), None);
        let restarted = Token { loaded_at: now + 1.second(), ..create_token("a") };
        assert_eq!(restarted.redeem_code(&code, now + 2.seconds()), None);
    }
}
