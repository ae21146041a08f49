use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use ggml_rs_core::{Architecture, Caps, Standing};
use ggml_rs_dispatch::{Policy, Source};

use crate::case::Case;
use crate::draft::Draft;
use crate::explain::{Outcome, Report};
use crate::profile::{Expected, Fault, Identity, Profile};
use crate::store::{Found, Location, file_name};
use crate::{Text, shipped};

/// A profile of the first release. It must load for ever: add a sample, never edit this one.
const VERSION_1: &str = r#"# Written by `ggml-rs tune`. You may edit it; `ggml-rs explain` checks it.
version = 1
device = "Tesla T4"
architecture = "sm_75"
processors = 40
driver = "CUDA 13.0"
kernels = "00ab"

products = [
  { op = "mul_mat", format = "q4_K", shape = "4096x1024", tokens = "1", run = "ours", kernel = "matvec tokens=1 warps=8 team=32 stages=2 resident=1", micros = { at = 1, default = 12.5, ours = 11.0, stock = 14.25 } },
  { op = "mul_mat", format = "q4_K", shape = "4096x1024", tokens = "5-8", run = "stock" },
  { op = "swiglu_id", format = "q8_0", shape = "2048x768", experts = "8/128", tokens = "512-", kernel = "tiled" },
]
"#;

/// The same for the second version, which adds whole models.
const VERSION_2: &str = r#"# Written by `ggml-rs tune`. You may edit it; `ggml-rs explain` checks it.
version = 2
device = "Tesla T4"
architecture = "sm_75"
processors = 40
driver = "CUDA 13.0"
kernels = "00ab"

models = [
  { name = 'llama "8B"', weights = "q4_K:4096x1024 q4_K:4096x4096", steps = [
    { tokens = "1", rules = "attention: attention_decode; recurrent: stock; all: ours" },
    { tokens = "65-", rules = "" },
  ] },
  { weights = "q8_0:2048x768", run = "stock" },
]

products = [
  { op = "mul_mat", format = "q4_K", shape = "4096x1024", tokens = "5-8", run = "stock" },
]
"#;

#[test]
fn the_second_version_is_read_and_written_back() {
    let profile = read(VERSION_2).unwrap();
    assert_eq!(profile.to_string(), VERSION_2);
    let [first, second] = &profile.models[..] else { panic!("{profile}") };
    assert!(first.rules(512).is_some() && first.rules(2).is_none() && second.is_left_to_stock);
    let fault = read(VERSION_2.replace("recurrent:", "recurent:")).unwrap_err();
    assert!(fault.line == Some(11) && fault.cause.contains("recurrent"), "{fault}");
}

fn identity() -> Identity {
    Identity {
        device: "Tesla T4".into(),
        architecture: Text(Architecture::Cuda(75)),
        processors: 40,
        driver: "CUDA 13.0".into(),
        kernels: "00ab".into(),
    }
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Profile, Fault> {
    Profile::read("p.toml", bytes.as_ref(), Expected::Card(&identity()), &Caps::T4)
}

fn find(location: Location) -> Found {
    Found::at(&location, Some(&identity()), &Caps::T4)
}

fn case(spec: &str) -> Case {
    spec.parse().unwrap()
}

#[test]
fn the_first_version_is_read_and_written_back() {
    let profile = read(VERSION_1).unwrap();
    assert_eq!(profile.to_string(), VERSION_1);
    let entries: Vec<_> =
        profile.records.iter().map(|r| (r.entry.line, r.entry.standing)).collect();
    assert_eq!(
        entries,
        [(10, Some(Standing::Preferred)), (11, Some(Standing::Fallback)), (12, None)]
    );
}

#[test]
fn a_file_edited_on_windows_or_by_hand_loads_as_a_clean_one() {
    let edited = VERSION_1
        .replace("\"q4_K\"", "' Q4_k '")
        .replace("\"mul_mat\"", "\"MUL_MAT\"")
        .replace("4096x1024", "4096 X 1024")
        .replace("tokens = \"1\"", "tokens=1")
        .replace("5-8", "5 - 8")
        .replace("\"stock\" },", "\"Stock\" }, # tried twice")
        .replace("ours = 11.0", "ours = 11")
        .replace("warps=8", "Warps = 8")
        .replace("sm_75", "SM75")
        .replace('\n', " \r\n");
    assert_eq!(read(format!("\u{feff}{}", edited.trim_end())), read(VERSION_1));
}

#[test]
fn a_file_that_is_cut_short_anywhere_is_noticed() {
    for length in 0..VERSION_1.trim_end().len() {
        let fault = read(&VERSION_1[..length]).expect_err(&VERSION_1[..length]);
        assert!(fault.line.is_some() && !fault.cause.is_empty(), "{fault:?}");
    }
}

#[test]
fn a_fault_is_named_with_its_file_and_line() {
    for (good, bad, fault) in [
        ("version = 1", "version = 3\nnew = 1", "2: it has version 3, and this ggml-rs reads 1"),
        ("Tesla T4", "T40", "3: it was measured with device `T40`, not `Tesla T4`"),
        ("sm_75", "gfx906", "4: it was measured with architecture `gfx906`, not `sm_75`"),
        ("= 40", "= 20", "5: it was measured with processors `20`"),
        ("driver", "drivers", "6: unknown field `drivers`, expected one of `version`, `device`"),
        ("run = \"stock\"", "runs = \"stock\"", "11: unknown field `runs`, expected one of `op`"),
        ("\"stock\"", "\"cublas\"", "11: `cublas` is not one of ours, stock"),
        ("\"stock\"", "true", "11: invalid type: boolean `true`, expected text in quotes"),
        ("q8_0", "q8", "12: `q8` is not one of f32, f16"),
        ("5-8", "1-8", "11: tokens 1-8 overlap those of line 10"),
        ("2048x768", "2047x768", "12: K is 2047, but q8_0 needs a multiple of 32"),
        ("2048x768", "2147483616x2147483647", "12: 2147483616x2147483647 is too large"),
        ("experts = \"8/128\", ", "", "12: swiglu_id needs experts"),
        (", tokens = \"5-8\"", "", "11: missing field `tokens`"),
    ] {
        let message = read(VERSION_1.replace(good, bad)).expect_err(bad).to_string();
        assert!(message.starts_with(&format!("p.toml:{fault}")), "{bad}: {message}");
    }
    assert_eq!(read(b"\xff\xfe#\0").unwrap_err().to_string(), "p.toml:1: it is not UTF-8 text");
}

#[test]
fn a_profile_outlasts_its_driver_its_build_and_any_of_its_kernels() {
    let advice = |profile| {
        Found { profile: Ok(Some(profile)), ..find(Location::Off) }.advice(Some(&identity())).pop()
    };
    let whole = read(VERSION_1).unwrap();
    assert_eq!(advice(whole.clone()), None);
    for (good, other, words) in
        [("13.0", "12.8", "another driver"), ("00ab", "00ac", "another build")]
    {
        let profile = read(VERSION_1.replace(good, other)).unwrap();
        assert_eq!(profile.records, whole.records);
        assert!(advice(profile).unwrap().contains(words));
    }
    for (other, words) in
        [("wraps=8", "p.toml:10: `wraps` is not one of"), ("warps=80", "p.toml:10: `matvec")]
    {
        let profile = read(VERSION_1.replace("warps=8", other)).unwrap();
        let entry = profile.records[0].entry;
        assert_eq!((entry.choice, entry.standing), (None, Some(Standing::Preferred)));
        assert_eq!(profile.records[1..], whole.records[1..]);
        assert!(advice(profile).unwrap().contains(words));
    }
}

/// The file was written by `tune` on an H100, and is kept as the first release shipped it.
#[test]
fn a_profile_of_the_first_release_opens_whole() {
    let text = include_str!("../fixtures/version-1.toml");
    let today = Identity {
        driver: "CUDA 99.0".into(),
        kernels: "0".into(),
        ..text.parse::<Profile>().unwrap().identity
    };
    let profile = Profile::read("p", text.as_bytes(), Expected::Card(&today), &Caps::H100).unwrap();
    // `skinny` has replaced one kernel. Its entries keep all but their choice of it.
    let mut migrated = text.to_owned();
    while let Some(start) = migrated.find(r#"kernel = "matvec tokens=8 "#) {
        let length = migrated[start..].find("micros").unwrap();
        migrated.replace_range(start..start + length, "");
    }
    assert_eq!(profile.to_string(), migrated);
}

#[test]
fn a_record_that_was_not_timed_against_stock_keeps_earlier_verdicts() {
    let mut profile = read(VERSION_1).unwrap();
    let mut record = profile.records[0];
    (record.entry.tokens, record.entry.standing) = ("1-6".parse().unwrap(), None);
    profile.insert(record);
    let entries = profile.records[..4].iter().map(|record| record.entry);
    let found: Vec<_> = entries.map(|e| (e.tokens.last, e.standing, e.choice.is_some())).collect();
    let [ours, stock] = [Standing::Preferred, Standing::Fallback].map(Some);
    assert_eq!(found, [(1, ours, true), (4, None, true), (6, stock, true), (8, stock, false)]);
}

#[test]
fn a_new_record_takes_only_its_own_tokens_from_older_ones() {
    let mut profile = read(VERSION_1).unwrap();
    let mut record = profile.records[1];
    record.entry.tokens = "6-7".parse().unwrap();
    profile.insert(record);
    record.entry.tokens = "1-5".parse().unwrap();
    profile.insert(record);
    let ranges: Vec<_> = profile.records.iter().map(|r| r.entry.tokens.to_string()).collect();
    assert_eq!(ranges, ["1-5", "6-7", "8", "512-"]);
}

#[test]
fn a_profile_is_found_by_its_cards_name_and_explains_itself() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sm_75-40-tesla-t4.toml");
    assert_eq!(find(Location::Folder(folder.path().into())).profile, Ok(None));
    assert!(find(Location::File(path.clone())).profile.is_err(), "it was asked for by name");

    fs::write(&path, VERSION_1).unwrap();
    let found = find(Location::Folder(folder.path().into()));
    let cases = [6, 1].map(|tokens| Text(case(&format!("mul_mat:q4_K:4096x1024:{tokens}"))));
    let report = Report::new(&cases, &found.policy("Tesla T4", &Caps::T4), &found, &|_| None);
    let Outcome::Planned { source, reason, .. } = &report.cases[0].outcome else { panic!() };
    assert_eq!(*source, format!("{}:11", path.display()));
    assert_eq!(reason, "the profile says so, with no times");
    let Outcome::Planned { reason, .. } = &report.cases[1].outcome else { panic!() };
    assert_eq!(reason, "measured faster than stock");
}

#[test]
fn only_a_shape_that_was_timed_is_called_measured() {
    let cases = ["mul_mat:q4_K:4096x14336:1", "mul_mat:q4_K:768x77:1", "top_k:12345x1:7"];
    let (cases, found) = (cases.map(|spec| Text(case(spec))), find(Location::Off));
    let report = Report::new(&cases, &found.policy("", &Caps::H100), &found, &|_| None);
    let texts = report.cases.iter().map(|it| match &it.outcome {
        Outcome::Planned { source, reason, .. } => format!("{source}; {reason}"),
        Outcome::Refused { reason } => panic!("{reason}"),
    });
    let shipped = [Text(case("mul_mat:q4_K:14336x4096:128"))];
    let shipped = Report::new(&shipped, &found.policy("", &Caps::H100), &found, &|_| None);
    let Outcome::Planned { reason, .. } = &shipped.cases[0].outcome else { panic!() };
    assert_eq!(reason, "measured faster than stock");
    assert_eq!(texts.filter(|text| text.contains("measured")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_profile_that_lies_unused_in_the_folder_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let add = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let advice = || find(Location::Folder(folder.path().into())).advice(Some(&identity()));
    add("notes.toml", "no = 'profile'");
    add("gfx906-40-tesla-t4.toml", &VERSION_1.replace("sm_75", "gfx906"));
    assert_eq!(advice(), [""; 0]);

    add("sm_75-40-rtx-2070.toml", &VERSION_1.replace("Tesla T4", "RTX 2070"));
    let [other] = &advice()[..] else { panic!() };
    assert!(other.contains("(RTX 2070)") && other.contains("`ggml-rs profile import /"), "{other}");

    // Beside the card's own, that is the file of a second card. A copy under any name is nobody's.
    add("sm_75-40-tesla-t4.toml", VERSION_1);
    add("from Ann.toml.txt", VERSION_1);
    let [copy] = &advice()[..] else { panic!() };
    assert!(copy.contains("/from Ann.toml.txt'` puts it to use"), "{copy}");
}

#[test]
fn the_gaps_of_a_record_are_the_tokens_with_no_entry() {
    let profile = read(VERSION_1).unwrap();
    let gaps = |tokens: &str| {
        let mut record = profile.records[0];
        record.entry.tokens = tokens.parse().unwrap();
        Vec::from_iter(profile.gaps(record).iter().map(|gap| gap.entry.tokens.to_string()))
    };
    assert_eq!(gaps("1-"), ["2-4", "9-"]);
    assert_eq!((gaps("3"), gaps("6-7")), (vec!["3".into()], vec![]));
}

#[test]
fn an_explanation_names_the_kernel_that_spilled() {
    let caps = Caps { spilling: &["rs_matvec_stationary_Q4_K"], ..Caps::H100 };
    let cases = [Text(case("mul_mat:q4_K:4096x1024:1"))];
    let report = Report::new(&cases, &Policy::new(caps), &find(Location::Off), &|_| None);
    let Outcome::Planned { launches, passed_over, .. } = &report.cases[0].outcome else { panic!() };
    assert_eq!(
        passed_over.iter().map(|k| &k.name).collect::<Vec<_>>(),
        ["matvec_stationary<Q4_K>"]
    );
    assert!(launches.iter().all(|kernel| kernel.name != passed_over[0].name));
}

fn files_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn saving_keeps_a_copy_only_of_what_it_would_lose() {
    let root = tempfile::tempdir().unwrap();
    let (folder, profile) = (root.path().join("new"), read(VERSION_1).unwrap());
    let path = folder.join("p.toml");
    let open = |path: &Path| Draft::new(path, identity(), Some(profile.clone()));
    let mut draft = open(&path).unwrap();
    assert_eq!(draft.add(&[]).unwrap(), None);
    assert_eq!(draft.add(&profile.records).unwrap(), None);
    assert_eq!(files_in(&folder), ["p.toml"]);

    for old in [format!("{VERSION_1}# mine"), "stale".into()] {
        fs::write(&path, &old).unwrap();
        let backup = open(&path).unwrap().add(&[]).unwrap();
        assert_eq!(fs::read_to_string(backup.unwrap()).unwrap(), old);
        assert_eq!(fs::read_to_string(&path).unwrap(), VERSION_1);
    }
    assert_eq!(files_in(&folder), ["p.toml", "p.toml.1.bak", "p.toml.2.bak"]);
    assert!(open(Path::new("~friend/p.toml")).is_err() && !Path::new("~friend").exists());
    assert!(open(&path.join("below-a-file")).is_err() && open(&folder).is_err());
}

#[test]
fn runs_at_the_same_time_keep_each_others_entries_and_the_files_mode() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    fs::write(&path, Profile::new(identity()).to_string()).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    let drafts = [1, 2, 3, 4].map(|run| (run, Draft::new(&path, identity(), None).unwrap()));
    thread::scope(|scope| {
        for (run, mut draft) in drafts {
            scope.spawn(move || {
                let mut record = read(VERSION_1).unwrap().records[1];
                for tokens in (run..=20).step_by(4) {
                    record.entry.tokens = tokens.to_string().parse().unwrap();
                    assert_eq!(draft.add(&[record]).unwrap(), None);
                }
            });
        }
    });
    assert_eq!(read(fs::read(&path).unwrap()).unwrap().records.len(), 20);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_shipped_profile_serves_its_family_after_the_cards_own() {
    let other = VERSION_1.replace("Tesla T4", "RTX 2080").replace("= 40", "= 46");
    let files = [("sm_75-a.toml", VERSION_1), ("sm_75-b.toml", &other)];
    let origin = |device, caps: Caps| {
        let tables = shipped::tables(&files, device, &caps).into_iter().map(Into::into).collect();
        let policy = Policy { tables, ..Policy::new(caps) };
        match policy.decide(&*case("mul_mat:q4_K:4096x1024:1").op()).unwrap().source {
            Source::Entry(table, _) => table.origin.clone(),
            _ => String::new(),
        }
    };
    assert_eq!(origin("RTX 2080", Caps::T4), "shipped/sm_75-b.toml");
    assert_eq!(origin("RTX 2070", Caps { sms: 36, ..Caps::T4 }), "shipped/sm_75-a.toml");
    assert_eq!(origin("Tesla T4", Caps::H100), "");
}

#[test]
fn every_shipped_profile_is_well_named_and_fits_the_present_kernels() {
    for (name, text) in shipped::FILES.iter().chain([&("sm_75-40-tesla-t4.toml", VERSION_1)]) {
        let caps = Caps::typical(name.split('-').next().unwrap().parse().expect(name));
        let profile = Profile::read(name, text.as_bytes(), Expected::Architecture, &caps).unwrap();
        assert_eq!((*name, profile.lost_kernels), (&*file_name(&profile.identity), Vec::new()));
    }
}
