//! A package's page on an index, in either form that
//! <https://packaging.python.org/en/latest/specifications/simple-repository-api/> defines:
//!
//! ```text
//! {"files": [{"filename": "a-1-py3-none-any.whl", "url": "…", "hashes": {"sha256": "…"}, "requires-python": ">=3.9"}]}
//! <a href="a-1-py3-none-any.whl#sha256=…" data-requires-python="&gt;=3.9">a-1-py3-none-any.whl</a>
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde::Deserialize;
use url::Url;

use super::Index;
use crate::error::Result;
use crate::host::files;
use crate::host::text::Text;
use crate::net::{self, HttpFailure};
use crate::package::Package;
use crate::python::{Interpreter, Location, Version, WheelFile};

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";
const MOST_PAGE_BYTES: u64 = 64 << 20;

/// What the indexes have of one package.
#[derive(Default)]
pub(crate) struct Releases {
    /// Each wheel that the interpreter can install, the newest and best first, and whether it was withdrawn.
    wheels: Vec<(WheelFile, bool)>,
    /// Whether there is any file at all, also one for another Python or with sources.
    pub exists: bool,
    /// The releases whose sources are published.
    pub with_sources: Vec<Version>,
}

impl Releases {
    /// The best wheel of each release that an installer would choose unasked, newest first.
    pub(crate) fn offered(&self) -> Vec<&WheelFile> {
        let kept = self.wheels.iter().filter(|(_, is_yanked)| !is_yanked);
        let mut wheels: Vec<_> = kept.map(|(wheel, _)| wheel).collect();
        if wheels.iter().any(|it| it.name.version.is_stable()) {
            wheels.retain(|it| it.name.version.is_stable());
        }
        wheels.dedup_by(|a, b| a.name.version == b.name.version);
        wheels
    }

    /// The wheels that `==version` allows, best first.
    pub(crate) fn of_version(&self, version: &Version) -> impl Iterator<Item = &WheelFile> {
        let is_it = move |own: &Version| own == version || own.clone().without_local() == *version;
        self.wheels
            .iter()
            .map(|(wheel, _)| wheel)
            .filter(move |it| is_it(&it.name.version))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Link {
    filename: Option<String>,
    url: String,
    hashes: BTreeMap<String, String>,
    requires_python: Option<String>,
    /// It is `true`, or the reason, for a file that its publisher has withdrawn.
    yanked: serde_json::Value,
}

impl Index<'_> {
    /// Looks `package` up on every index and in every folder of wheels that is set.
    pub(crate) fn releases(&self, package: &str, interpreter: &Interpreter) -> Result<Releases> {
        let indexes = self
            .indexes
            .get_or_init(|| self.settings.indexes(self.environment))
            .clone()?;
        let pages = indexes
            .iter()
            .map(|index| format!("{}/{package}/", index.trim_end_matches('/')));
        let (mut ranked, mut exists, mut with_sources) = (Vec::new(), false, Vec::new());
        for (place, page) in pages
            .chain(self.settings.all("find-links").map(String::from))
            .enumerate()
        {
            let Some((links, base)) = self.links(&page, package)? else {
                continue;
            };
            for link in links {
                let Ok(url) = base.join(&link.url) else {
                    continue;
                };
                // A page on the web must not make archfit read a local file.
                if url.scheme() == "file" && base.scheme() != "file" {
                    continue;
                }
                let name = net::decoded(url.path().rsplit('/').next().unwrap_or_default());
                let is_own =
                    Package::key_of(link.filename.as_ref().unwrap_or(&name)).starts_with(package);
                exists |= is_own;
                let sources = name
                    .strip_suffix(".tar.gz")
                    .or(name.strip_suffix(".zip"))
                    .filter(|_| is_own);
                with_sources
                    .extend(sources.and_then(|it| it.rsplit('-').next()?.parse::<Version>().ok()));
                let sha256 = link.hashes.get("sha256").map(String::as_str);
                let Some(wheel) =
                    WheelFile::new(Location::of(url), link.filename.as_deref(), sha256)
                else {
                    continue;
                };
                let fits = wheel.name.package == package
                    && link
                        .requires_python
                        .is_none_or(|it| interpreter.satisfies(&it));
                if let Some(rank) = interpreter.rank(&wheel.name)
                    && fits
                {
                    let is_yanked = link.yanked.is_string() || link.yanked == true;
                    ranked.push((
                        (wheel.name.version.clone(), rank, std::cmp::Reverse(place)),
                        wheel,
                        is_yanked,
                    ));
                }
            }
        }
        ranked.sort_by(|a, b| b.0.cmp(&a.0));
        let wheels = ranked
            .into_iter()
            .map(|(_, wheel, is_yanked)| (wheel, is_yanked));
        Ok(Releases {
            wheels: wheels.collect(),
            exists,
            with_sources,
        })
    }

    /// The links of a page or folder and the address that they are relative to, or `None` if it does not exist.
    fn links(&self, page: &str, package: &str) -> Result<Option<(Vec<Link>, Url)>> {
        let url = match Location::parse(page, Path::new("")) {
            // The address is not shown, as there is no telling which part of it is a password.
            Location::Disk(_) if page.contains("://") && !page.starts_with("file:") => {
                return Err(invalid_address());
            }
            Location::Web(url) if url.cannot_be_a_base() => return Err(invalid_address()),
            Location::Web(url) => url,
            Location::Disk(path) => return Ok(links_on_disk(&path)),
        };
        log::info!("asking {}", net::shown(&url));
        let http = self.http(&format!("the list of releases of {package}"))?;
        let mut tries = 0;
        let (text, base) = loop {
            let (response, base) = match http.get(&url, &[("accept", ACCEPT)]) {
                Err(HttpFailure {
                    status: Some(404), ..
                }) => return Ok(None),
                // PyTorch's index answers 403 for a package that it lacks.
                Err(HttpFailure {
                    status: Some(403), ..
                }) if self.is_extra(page) => return Ok(None),
                answer => answer?,
            };
            let body = response
                .into_body()
                .into_with_config()
                .limit(MOST_PAGE_BYTES);
            match body.lossy_utf8(true).read_to_string() {
                Ok(text) => break (text, base),
                Err(ureq::Error::Io(_)) if tries < http.retries => tries += 1,
                Err(cause) => {
                    return Err(HttpFailure::new(
                        &url,
                        format!("the page did not arrive whole ({cause})"),
                    )
                    .into());
                }
            }
        };
        let links = parse(&text).map_err(|cause| HttpFailure::new(&url, cause))?;
        Ok(Some((links, base)))
    }

    fn is_extra(&self, page: &str) -> bool {
        let has_login = Url::parse(page).is_ok_and(|url| !url.username().is_empty());
        !has_login
            && self
                .settings
                .all("extra-index-url")
                .any(|index| page.starts_with(index.trim_end_matches('/')))
    }
}

fn invalid_address() -> crate::Error {
    crate::Error::new(
        crate::ErrorKind::InvalidInput,
        "the address of an index is not valid",
        "start it with https://, and in a password write `#` as %23, `/` as %2F and `?` as %3F",
    )
}

fn links_on_disk(path: &Path) -> Option<(Vec<Link>, Url)> {
    let path = std::path::absolute(path).ok()?;
    let page = if path.is_dir() {
        path.join("index.html")
    } else {
        path.clone()
    };
    let links = match Text::read(&page) {
        Ok(text) => parse(&text.content).ok()?,
        Err(_) => {
            let urls = files::children(&path)
                .into_iter()
                .filter_map(|it| Url::from_file_path(it).ok());
            urls.map(|url| Link {
                url: url.into(),
                ..Link::default()
            })
            .collect()
        }
    };
    Some((links, Url::from_file_path(page).ok()?))
}

fn parse(text: &str) -> Result<Vec<Link>, String> {
    #[derive(Deserialize)]
    struct Page {
        files: Vec<Link>,
    }
    static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)<a\s((?:"[^"]*"|'[^']*'|[^>"'])*)>"#).expect("the pattern is valid")
    });
    static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([\w-]+)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?"#).expect("the pattern is valid")
    });
    if text.trim_start().starts_with('{') {
        let page = serde_json::from_str::<Page>(text);
        return page
            .map(|it| it.files)
            .map_err(|cause| format!("it is no list of files: {cause}"));
    }
    let link = |anchor: regex_lite::Captures<'_>| {
        let mut link = Link::default();
        for attribute in ATTRIBUTE.captures_iter(&anchor[1]) {
            let quoted = attribute.get(2).map_or("", |it| it.as_str());
            let value =
                html_escape::decode_html_entities(quoted.trim_matches(['"', '\''])).into_owned();
            match &*attribute[1].to_lowercase() {
                "href" => link.url = value,
                "data-requires-python" => link.requires_python = Some(value),
                "data-yanked" => link.yanked = true.into(),
                _ => {}
            }
        }
        link
    };
    let links: Vec<_> = ANCHOR.captures_iter(text).map(link).collect();
    let is_file = |link: &Link| {
        [".whl", ".tar.", ".zip", ".egg"]
            .iter()
            .any(|ending| link.url.contains(ending))
    };
    // An index may have a page for a package with no files, and says so in its title.
    if links.iter().any(is_file) || text.contains("Links for") {
        return Ok(links);
    }
    Err(
        "the server sent a web page that lists no files, perhaps an error or a login form"
            .to_owned(),
    )
}
