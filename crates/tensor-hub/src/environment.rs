//! Reads `huggingface_hub`'s environment variables.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use tensor_core::Result;
use tensor_core::internal::bail;

use crate::Hub;
use crate::progress::Reporter;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// As in `huggingface_hub`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn read(lookup: &dyn Fn(&str) -> Option<OsString>, user_home: Option<PathBuf>) -> Result<Hub> {
    let variables = Variables { lookup, user_home };
    let home = variables.path("HF_HOME").or_else(|| {
        let caches = variables.path("XDG_CACHE_HOME").or_else(|| Some(variables.user_home.as_ref()?.join(".cache")))?;
        Some(caches.join("huggingface"))
    });
    let in_home = |name| Some(home.as_ref()?.join(name));

    let stored_token = || fs::read_to_string(variables.path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
    let token =
        || variables.text("HF_TOKEN").or_else(|| variables.text("HUGGING_FACE_HUB_TOKEN")).or_else(stored_token);
    let shows_progress = io::stderr().is_terminal() && !variables.is_on("HF_HUB_DISABLE_PROGRESS_BARS");
    let offline_switch =
        if variables.get("HF_HUB_OFFLINE").is_some() { "HF_HUB_OFFLINE" } else { "TRANSFORMERS_OFFLINE" };
    Ok(Hub {
        cache: variables.path("HF_HUB_CACHE").or_else(|| variables.path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub")),
        endpoint: variables.text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
        token: if variables.is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token() }.unwrap_or_default(),
        offline: variables.is_on(offline_switch),
        symlinks: !variables.is_on("HF_HUB_DISABLE_SYMLINKS"),
        metadata_timeout: variables.timeout("HF_HUB_ETAG_TIMEOUT")?,
        download_timeout: variables.timeout("HF_HUB_DOWNLOAD_TIMEOUT")?,
        reporter: if shows_progress { Reporter::Terminal } else { Reporter::Silent },
    })
}

struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<OsString>,
    user_home: Option<PathBuf>,
}

impl Variables<'_> {
    fn get(&self, name: &str) -> Option<OsString> {
        (self.lookup)(name).filter(|value| !value.is_empty())
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.get(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn is_on(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
    }

    /// Python expands a leading `~` and variables, which no shell has seen if they come from a Dockerfile or an `.env` file.
    fn path(&self, name: &str) -> Option<PathBuf> {
        let value = self.get(name)?;
        let path = PathBuf::from(value.to_str().map_or(value.clone(), |text| self.expanded(text)));
        Some(match (path.strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path,
        })
    }

    /// With the values of `$NAME` and `${NAME}`. One that is not set stays as it is written.
    fn expanded(&self, text: &str) -> OsString {
        let mut parts = text.split('$');
        let mut expanded = OsString::from(parts.next().unwrap_or_default());
        for part in parts {
            let word = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
            let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
            let (name, rest) = braced.unwrap_or(part.split_at(word));
            expanded.extend((self.lookup)(name).map_or(["$".into(), part.into()], |value| [value, rest.into()]));
        }
        expanded
    }

    fn timeout(&self, name: &str) -> Result<Duration> {
        let Some(text) = self.text(name) else { return Ok(DEFAULT_TIMEOUT) };
        match text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(Duration::ZERO) => Ok(DEFAULT_TIMEOUT),
            Some(timeout) => Ok(timeout),
            None => bail!(InvalidArgument, "{name} must be a number of seconds, not {text:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)], user_home: Option<&str>) -> Result<Hub> {
        let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        read(&lookup, user_home.map(PathBuf::from))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let variables = [
            ("HF_HUB_CACHE", "/a"),
            ("HUGGINGFACE_HUB_CACHE", "/b"),
            ("HF_HOME", "~/c"),
            ("XDG_CACHE_HOME", "/d"),
            ("HF_HOME", ""),
        ];
        let caches = ["/a", "/b", "/nobody/c/hub", "", "/nobody/.cache/huggingface/hub"];
        for first in [0, 1, 2, 4] {
            assert_eq!(hub(&variables[first..], Some("/nobody")).unwrap().cache, Some(caches[first].into()));
        }
        assert_eq!(hub(&variables[3..], Some("/nobody")).unwrap().cache, Some("/d/huggingface/hub".into()));
    }

    #[test]
    fn variables_within_a_path_are_expanded_as_in_python() {
        let cache = |path| hub(&[("HF_HUB_CACHE", path), ("A", "/x"), ("A_1", "y")], Some("/nobody")).unwrap().cache;
        for (path, expanded) in [("$A/${A_1}z/$A_1", "/x/yz/y"), ("~/$A_1", "/nobody/y"), ("/$B/${A/$", "/$B/${A/$")] {
            assert_eq!(cache(path), Some(expanded.into()));
        }
    }

    #[test]
    fn without_a_home_folder_the_cache_must_be_named() {
        let homeless = hub(&[], None).unwrap();
        assert!(homeless.model("gpt2").unwrap_err().to_string().contains("set HF_HOME"));
        assert!(homeless.with_cache("cache").model("gpt2").is_ok());
        assert!(hub(&[("HF_HOME", "/a")], None).unwrap().model("gpt2").is_ok());
    }

    #[test]
    fn the_token_comes_from_a_variable_or_else_the_login_file() {
        let folder = tempfile::tempdir().unwrap();
        let other = folder.path().join("other");
        fs::write(folder.path().join("token"), "stored").unwrap();
        fs::write(&other, "elsewhere").unwrap();
        let variables = [
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
            ("HF_TOKEN", "new"),
            ("HUGGING_FACE_HUB_TOKEN", "old"),
            ("HF_TOKEN_PATH", other.to_str().unwrap()),
            ("HF_HOME", folder.path().to_str().unwrap()),
        ];
        for (first, token) in ["", "new", "old", "elsewhere", "stored", ""].into_iter().enumerate() {
            assert_eq!(hub(&variables[first..], None).unwrap().token, token);
        }
        assert_eq!(hub(&[("HF_TOKEN", " \r"), variables[4]], None).unwrap().token, "stored");
    }

    #[test]
    fn switches_are_spelled_as_in_python() {
        for (value, on) in [("1", true), ("TRUE", true), ("Yes", true), ("on", true), ("0", false), ("", false)] {
            assert_eq!(hub(&[("HF_HUB_OFFLINE", value)], None).unwrap().offline, on, "{value}");
            assert_eq!(hub(&[("TRANSFORMERS_OFFLINE", value)], None).unwrap().offline, on, "{value}");
        }
        assert!(!hub(&[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")], None).unwrap().offline);
    }

    #[test]
    fn timeouts_are_seconds() {
        let hub_with = |value| hub(&[("HF_HUB_ETAG_TIMEOUT", value), ("HF_HUB_DOWNLOAD_TIMEOUT", "300")], None);
        let settings = hub_with("0").unwrap();
        assert_eq!((settings.metadata_timeout.as_secs(), settings.download_timeout.as_secs()), (10, 300));
        for value in ["soon", "-1", "nan", "1e99"] {
            assert!(hub_with(value).unwrap_err().to_string().starts_with("HF_HUB_ETAG_TIMEOUT must be"), "{value}");
        }
    }
}
