//! MPICH's collective controls, read once.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use rankwise_cvars::{Choice as Words, Error, FilePath, Flag, Reader, Setting};

use super::{Choice, ChoiceKind, Configured, sched_auto};
use crate::registry::{Knob, ParamKind, Params, algorithm_variable};
use crate::tuning::{MAX_BYTES, Tuning};
use crate::{Algorithm, Collective, Form, Scope};

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    All,
    None,
    PerCollective,
}

/// What to do when a forced algorithm cannot run a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnFallback {
    Silent,
    Print,
    Error,
}

const GATE: Setting<Words<Gate>> = Setting::choice(
    "MPIR_CVAR_DEVICE_COLLECTIVES",
    Gate::PerCollective,
    &[("all", Gate::All), ("none", Gate::None), ("percoll", Gate::PerCollective)],
    "Whether the device may take collectives over; percoll asks each collective's own variable.",
)
.must_agree();

const FALLBACK: Setting<Words<OnFallback>> = Setting::choice(
    "MPIR_CVAR_COLLECTIVE_FALLBACK",
    OnFallback::Silent,
    &[("silent", OnFallback::Silent), ("print", OnFallback::Print), ("error", OnFallback::Error)],
    "What happens when a forced algorithm cannot run a call: auto, auto with a message, or an error.",
)
.must_agree();

const REPRODUCIBLE: Setting<Flag> = Setting::flag(
    "RANKWISE_REPRODUCIBLE",
    false,
    "Make reductions' bits depend only on the inputs and the rank count.",
)
.must_agree();

const TUNING_FILE: Setting<FilePath> = Setting::path(
    "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE",
    "A file that chooses algorithms; the built-in choice serves the cases that it leaves out.",
);

const COLLECTIVES: usize = Collective::ALL.len();

/// The settings that steer collectives. All of them must agree across a job.
#[derive(Debug)]
pub struct Controls {
    device_allowed: [[bool; Form::ALL.len()]; COLLECTIVES],
    /// By collective, by whether the form is nonblocking, and by scope.
    forced: [[[Choice; 2]; 2]; COLLECTIVES],
    /// Parameters, by their variables' stems.
    values: BTreeMap<&'static str, u64>,
    pub(super) on_fallback: OnFallback,
    reproducible: bool,
    pub(super) tuning: Option<Tuning>,
    warnings: Vec<String>,
}

impl Controls {
    /// Reads every control. `open` opens the tuning file, if one is named: pass `|path| File::open(path)`.
    pub fn read<F: Read>(reader: &mut Reader, open: impl FnOnce(&Path) -> io::Result<F>) -> Result<Self, Error> {
        let mut controls = Self {
            device_allowed: [[false; _]; _],
            forced: [[[Choice::Auto; _]; _]; _],
            values: BTreeMap::new(),
            on_fallback: reader.read(&FALLBACK)?,
            reproducible: reader.read(&REPRODUCIBLE)?,
            tuning: None,
            warnings: Vec::new(),
        };
        controls.read_gate(reader)?;
        controls.read_forced(reader)?;
        let knobs = Algorithm::all().flat_map(|algorithm| algorithm.row.knobs);
        for knob in knobs.chain(Collective::ALL.into_iter().flat_map(sched_auto::thresholds)) {
            controls.read_knob(reader, knob)?;
        }
        controls.read_tuning(reader, open)?;
        Ok(controls)
    }

    /// Whether the device may take over `collective` in `form`. Reproducible reductions stay in the generic layer.
    #[inline]
    pub fn device_allowed(&self, collective: Collective, form: Form) -> bool {
        self.device_allowed[collective as usize][form as usize]
    }

    /// Whether `RANKWISE_REPRODUCIBLE` is on.
    pub fn reproducible(&self) -> bool {
        self.reproducible
    }

    /// What the tuning file says that will have no effect, for one rank to print at start-up.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// `algorithm` with the parameters that its variables give it in `form`.
    pub fn configure(&self, algorithm: Algorithm, form: Form) -> Configured {
        self.configure_named(algorithm, form, false)
    }

    pub(super) fn configure_named(&self, algorithm: Algorithm, form: Form, sched: bool) -> Configured {
        let knobs = algorithm.row.knobs.iter().filter(|knob| !(sched && knob.tsp_only));
        Configured { algorithm, params: self.params(knobs, form), reproducible: self.reproducible }
    }

    pub(super) fn params<'a>(&self, knobs: impl IntoIterator<Item = &'a Knob>, form: Form) -> Params {
        knobs.into_iter().fold(Params::PLAIN, |params, knob| {
            let source = knob.source(form);
            params.with(knob.param, source.stem.map_or(source.default, |stem| self.values[stem]))
        })
    }

    pub(super) fn forced(&self, collective: Collective, form: Form, scope: Scope) -> Choice {
        self.forced[collective as usize][form.selecting() as usize][scope as usize]
    }

    fn read_gate(&mut self, reader: &mut Reader) -> Result<(), Error> {
        let gate = reader.read(&GATE)?;
        for collective in Collective::ALL {
            for form in Form::ALL {
                let name = format!("MPIR_CVAR_{}_DEVICE_COLLECTIVE", form.name_of(collective)).to_ascii_uppercase();
                let help = "Under percoll, whether the device may take this collective over.";
                let own = reader.read(&Setting::flag(&name, true, help).must_agree())?;
                self.device_allowed[collective as usize][form as usize] = (gate == Gate::All
                    || gate == Gate::PerCollective && own)
                    && !(self.reproducible && collective.is_reduction());
            }
        }
        Ok(())
    }

    fn read_forced(&mut self, reader: &mut Reader) -> Result<(), Error> {
        for collective in Collective::ALL {
            let has_variable =
                |&scope: &Scope| scope == Scope::Intra || !matches!(collective, Collective::Scan | Collective::Exscan);
            for scope in Scope::ALL.into_iter().filter(has_variable) {
                for form in [Form::Blocking, Form::Nonblocking] {
                    let name = algorithm_variable(collective, form, scope);
                    let setting =
                        Setting::new(&name, ChoiceKind { collective, form, scope }, "The generic layer's algorithm.");
                    self.forced[collective as usize][form as usize][scope as usize] =
                        reader.read(&setting.must_agree())?;
                }
            }
        }
        Ok(())
    }

    fn read_knob(&mut self, reader: &mut Reader, knob: &Knob) -> Result<(), Error> {
        for source in [Form::Blocking, Form::Nonblocking].map(|form| knob.source(form)) {
            let Some(stem) = source.stem.filter(|stem| !self.values.contains_key(stem)) else { continue };
            let (name, kind) = (format!("MPIR_CVAR_{stem}"), ParamKind { param: knob.param, default: source.default });
            let setting = Setting::new(&name, kind, knob.param.help()).aliases(sched_auto::older_names(stem));
            self.values.insert(stem, reader.read(&setting.must_agree())?);
        }
        Ok(())
    }

    fn read_tuning<F: Read>(
        &mut self,
        reader: &mut Reader,
        open: impl FnOnce(&Path) -> io::Result<F>,
    ) -> Result<(), Error> {
        if let Some(path) = reader.read(&TUNING_FILE)? {
            let error = |problem| Error { name: TUNING_FILE.name().into(), value: path.display().to_string(), problem };
            let mut bytes = Vec::new();
            open(&path)
                .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
                .map_err(|cause| error(format!("{cause}; name a file that every rank can read")))?;
            let tuning = Tuning::parse(&bytes).map_err(error)?;
            self.warnings = tuning.warnings.iter().map(|warning| format!("{}: {warning}", path.display())).collect();
            self.tuning = Some(tuning);
        }
        let digest = self
            .tuning
            .as_ref()
            .map_or("no file".into(), |tuning| format!("a file with digest {:016x}", tuning.digest));
        reader.agree_on(&TUNING_FILE, digest);
        Ok(())
    }
}
