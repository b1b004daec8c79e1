//! Flags, variables and the file. For each key the first of these that has it decides.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};

use super::key::{Given, Key, Origin, Raw, Shape, Value};
use super::values::Secret;
use super::{Config, Error, KEYS, file, rules};

const FILE_VARIABLE: &str = "GAPWATCH_CONFIG";

/// What the process was started with. The file is read anew by each `load`.
#[derive(Clone, Default)]
pub struct Sources {
    file: Option<PathBuf>,
    flags: BTreeMap<&'static str, Vec<String>>,
    variables: BTreeMap<String, String>,
    is_of_witness: bool,
}

/// Those of `gapwatch witness`. It passes over the keys that only a proxy has a use for, so both can share a file.
#[derive(Clone)]
pub struct WitnessSources(pub Sources);

impl Sources {
    /// An empty variable counts as unset, since templates write those for what they leave out.
    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let ours = |(name, value): &(String, String)| name.starts_with("GAPWATCH_") && !value.trim().is_empty();
        self.variables = variables.into_iter().filter(ours).collect();
        self.file = self.file.or_else(|| self.variables.get(FILE_VARIABLE).map(PathBuf::from));
        self
    }

    pub fn with_environment(self) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.with_variables(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn with_bootstrap(mut self, brokers: String) -> Self {
        self.flags.insert("bootstrap", vec![brokers]);
        self
    }

    pub fn load(&self) -> Result<Config, Error> {
        let in_file = self.file.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let mut config = Config { has_proxy: !self.is_of_witness, ..Config::default() };
        let mut places: BTreeMap<&str, String> = BTreeMap::new();
        for key in KEYS.iter().filter(|key| !self.is_of_witness || is_for_witness(key) || key.field == "bootstrap") {
            let text = |text: &String, origin| Given { raw: Raw::Text(text.clone()), origin };
            let layers = [
                in_file.iter().find(|(found, _)| found.field == key.field).map(|(_, given)| given.clone()),
                self.variables.get(&key.variable()).map(|value| vec![text(value, Origin::Variable)]),
                self.flags.get(key.field).map(|values| values.iter().map(|value| text(value, Origin::Flag)).collect()),
            ];
            for given in layers.into_iter().flatten() {
                (key.set)(&mut config, &given)
                    .map_err(|rejected| Error { place: rejected.origin.place(key), problem: rejected.problem })?;
                places.extend(given.first().map(|given| (key.field, given.origin.place(key))));
            }
        }
        let blame = |(field, problem): (&str, String)| {
            let place = places.get(field).cloned().unwrap_or_else(|| format!("--{}", field.replace('_', "-")));
            Error { place, problem }
        };
        rules::check(&config).map_err(blame)?;
        if let Some(path) = &config.admin_token_file {
            let text = file::read_text(path).map_err(|error| blame(("admin_token_file", error.to_string())))?;
            config.admin_token = Some(Secret::parse(text.trim()).map_err(|mend| blame(("admin_token_file", mend)))?);
        }
        Ok(config)
    }

    /// Variables that look like a misspelt key. Others are left alone: Kubernetes sets `GAPWATCH_PORT` and more for a
    /// service of that name, and the other commands have their own.
    pub fn misspelt_variables(&self) -> Vec<String> {
        let misspelt = |name: &String| {
            let (distance, meant) =
                KEYS.iter().map(|key| (strsim::osa_distance(name, &key.variable()), key.variable())).min()?;
            (1..=2).contains(&distance).then(|| format!("{name} is no setting; did you mean {meant}?"))
        };
        self.variables.keys().filter_map(misspelt).collect()
    }
}

impl Sources {
    fn add_flags(command: Command, is_of_witness: bool) -> Command {
        let file = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file, whose keys are these flags' names");
        let defaults = Config::default();
        command.arg(file).args(keys(is_of_witness).map(|key| flag(key, &defaults))).after_help(
            "Each flag is also a key of the config file and a variable: --data-dir, data-dir, GAPWATCH_DATA_DIR.\n\
             A flag overrides a variable, which overrides the file.",
        )
    }

    fn from_flags(matches: &ArgMatches, is_of_witness: bool) -> Self {
        let given = |key: &Key| Some((key.field, matches.get_many::<String>(key.field)?.cloned().collect()));
        let flags = keys(is_of_witness).filter_map(given).collect();
        Self { file: matches.get_one("config").cloned(), flags, variables: BTreeMap::new(), is_of_witness }
    }
}

fn keys(is_of_witness: bool) -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(move |key| !is_of_witness || is_for_witness(key))
}

fn is_for_witness(key: &Key) -> bool {
    let is_about_traffic = key.section.starts_with("TLS")
        || ["Addresses", "Guard", "Process", "Limits on connections"].contains(&key.section);
    !is_about_traffic || ["log_format", "log_level", "max_name_length"].contains(&key.field)
}

impl Args for Sources {
    fn augment_args(command: Command) -> Command {
        Self::add_flags(command, false)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self::from_flags(matches, false))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for WitnessSources {
    fn augment_args(command: Command) -> Command {
        Sources::add_flags(command.next_help_heading(None), true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WitnessSources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Sources::from_flags(matches, true)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl std::fmt::Debug for WitnessSources {
    /// The values may be secrets.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_set().entries(self.0.flags.keys()).finish()
    }
}

/// clap is not told the default, or it could not be told from a flag.
fn flag(key: &Key, defaults: &Config) -> Arg {
    let help = match (key.show)(defaults).first() {
        Some(default) if default != "false" => format!("{} [default: {default}]", key.help),
        _ => key.help.to_owned(),
    };
    let hint = match key.placeholder {
        "FILE" => ValueHint::FilePath,
        "DIR" => ValueHint::DirPath,
        _ => ValueHint::Other,
    };
    let flag = Arg::new(key.field).long(key.name()).value_name(key.placeholder).action(ArgAction::Append);
    let flag = flag.help(help).help_heading(key.section).value_hint(hint);
    match key.shape {
        Shape::Switch => flag.num_args(0..=1).default_missing_value("true"),
        Shape::Single => flag,
        // An unquoted `a:9092, b:9092` arrives as two words.
        Shape::List => flag.num_args(1..),
    }
}
