//! Where a model is: in a file, or among those that llama.cpp has downloaded for `-hf`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ggml_rs_core::text::quoted;
use regex_lite::Regex;
use walkdir::WalkDir;

use crate::arguments;
use crate::locate::setting;

/// The variables that place llama.cpp's cache, the strongest first, and where it lies from there.
const CACHES: [(&str, &str); 5] = [
    ("LLAMA_CACHE", ""),
    ("HF_HUB_CACHE", ""),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
];
/// What llama.cpp takes where a repository is named alone.
const USUAL_FORMATS: [&str; 2] = ["q4_k_m", "q8_0"];
/// Parts of the names of GGUF files that only go with a model.
const COMPANIONS: [&str; 6] = ["imatrix", "mmproj", "mtp-", "dflash-", "eagle3-", "dspark-"];

#[derive(clap::Args, Debug, Default, PartialEq, Eq)]
#[group(id = "source")]
pub struct Source {
    /// A GGUF model. Of a split one, name any part
    #[arg(short, long, value_name = "FILE", value_parser = arguments::path())]
    pub model: Option<PathBuf>,
    /// A model that llama.cpp has downloaded; also -hf
    #[arg(long, value_name = "USER/MODEL[:QUANT]", conflicts_with = "model")]
    pub hf_repo: Option<String>,
    /// Its file, in place of QUANT; also -hff
    #[arg(long, value_name = "NAME", requires = "hf_repo")]
    pub hf_file: Option<String>,
}

impl Source {
    /// `None` if no model is named. Nothing is downloaded.
    pub fn file(&self) -> Result<Option<PathBuf>> {
        let Some(repo) = &self.hf_repo else { return Ok(self.model.clone()) };
        let named =
            CACHES.iter().find_map(|(name, rest)| Some(Path::new(&setting(name)?).join(rest)));
        let cache = named.or_else(|| Some(env::home_dir()?.join(".cache/huggingface/hub")));
        let cache = cache.context("there is no home folder; set LLAMA_CACHE")?;
        downloaded(&cache, repo.trim(), self.hf_file.as_deref()).map(Some)
    }

    /// The options that name it, to be pasted into a shell.
    pub fn options(&self) -> Option<String> {
        let file = self.hf_file.as_ref().map(|file| format!(" -hff {}", quoted(file)));
        let repo = self
            .hf_repo
            .as_ref()
            .map(|it| format!("-hf {}{}", quoted(it), file.unwrap_or_default()));
        repo.or_else(|| Some(format!("-m {}", quoted(self.model.as_ref()?))))
    }
}

/// The file that llama.cpp picks for `spec` from `cache`, which is laid out as Hugging Face's.
fn downloaded(cache: &Path, spec: &str, file: Option<&str>) -> Result<PathBuf> {
    let (repo, format) = spec.split_once(':').map_or((spec, None), |(repo, it)| (repo, Some(it)));
    let [user, model] = repo.split('/').collect::<Vec<_>>()[..] else {
        bail!("`{spec}` is not USER/MODEL[:QUANT]; name a file with -m");
    };
    let folder = cache.join(format!("models--{user}--{model}"));
    let found = snapshot(&folder).and_then(|snapshot| {
        let entries = WalkDir::new(&snapshot).sort_by_file_name().into_iter().flatten();
        // A link whose download has not ended leads nowhere.
        let files = entries.map(|entry| entry.into_path()).filter(|path| path.is_file());
        let names =
            files.filter_map(|path| Some(path.strip_prefix(&snapshot).ok()?.to_str()?.into()));
        let names: Vec<String> = names.collect();
        let name = match file {
            Some(file) => names.iter().find(|name| *name == file),
            None => pick(&names, format),
        };
        Some(snapshot.join(name?))
    });
    found.with_context(|| {
        let source =
            Source { model: None, hf_repo: Some(spec.into()), hf_file: file.map(Into::into) };
        let (cache, options) = (cache.display(), source.options().unwrap_or_default());
        format!("{spec} is not in {cache}; `llama-server {options}` downloads it")
    })
}

fn snapshot(repository: &Path) -> Option<PathBuf> {
    let refs = repository.join("refs");
    let others = fs::read_dir(&refs).ok()?.flatten().map(|entry| entry.path());
    let commit =
        [refs.join("main")].into_iter().chain(others).find_map(|it| fs::read_to_string(it).ok())?;
    Some(repository.join("snapshots").join(commit.trim()))
}

fn pick<'a>(names: &'a [String], format: Option<&str>) -> Option<&'a String> {
    let mut models = names.iter().filter(|name| {
        let file = name.rsplit('/').next().unwrap_or(name);
        file.ends_with(".gguf") && !COMPANIONS.iter().any(|part| file.contains(part))
    });
    let having = |format: &str| {
        let word = Regex::new(&format!("(?i)(^|[-./]){}[.-]", regex_lite::escape(format))).ok()?;
        models.clone().find(|name| word.is_match(name))
    };
    match format.filter(|format| !format.is_empty()) {
        Some(format) => having(format),
        None => USUAL_FORMATS.into_iter().find_map(having).or_else(|| models.next()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_found_as_llama_cpp_finds_it() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("models--u--m");
        for file in [
            "refs/main",
            "snapshots/old/m-Q4_K_M.gguf",
            "snapshots/new/m-BF16.gguf",
            "snapshots/new/m-Q8_0.gguf",
            "snapshots/new/mmproj-F16.gguf",
            "snapshots/new/big/m-Q6_K-00001-of-00002.gguf",
            "snapshots/new/big/m-Q6_K-00002-of-00002.gguf",
        ] {
            fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
            fs::write(folder.join(file), "new\n").unwrap();
        }
        let find = |spec, file| downloaded(cache.path(), spec, file).map_err(|it| it.to_string());
        let at = |name| Ok(folder.join("snapshots/new").join(name));
        assert_eq!(find("u/m", None), at("m-Q8_0.gguf"));
        assert_eq!(find("u/m:q6_k", None), at("big/m-Q6_K-00001-of-00002.gguf"));
        assert_eq!(find("u/m:Q8_0", Some("m-BF16.gguf")), at("m-BF16.gguf"));
        assert!(
            find("u/m:F16", None).unwrap_err().ends_with("`llama-server -hf u/m:F16` downloads it")
        );
        assert!(find("u/other", None).unwrap_err().contains("downloads it"));
        assert!(find("m.gguf", None).unwrap_err().contains("with -m"));
    }
}
