//! Tests an expression on recorded events. A span's fields may come in several events, so the
//! values that the expression names are gathered first, and tested when the caller chooses.

use std::sync::Arc;

use ust_abi::filter::{Expr, Inputs, Program, Shape, Variable};
use ust_abi::traceparent::TraceId;
use ust_ctf::{Class, Event, Outcome, Scalar, Type, Value};

/// Programs for so many combinations of types are kept. Then they are compiled afresh.
const PROGRAMS: usize = 256;

/// What is known of an event or a span beside its fields. A field of the same name wins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    pub duration: Option<u64>,
    pub interval: Option<u64>,
    pub outcome: Option<Outcome>,
    pub trace_id: Option<TraceId>,
    pub marker: Option<&'a str>,
}

/// Where an expression's name gets its value, and so its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Supply {
    Nothing,
    /// An optional field that has no value.
    Null,
    /// An index into [`Condition::types`].
    Typed(usize),
}

#[derive(Clone, Debug)]
struct Input {
    supply: Supply,
    word: u64,
    text: Vec<u8>,
}

const NOTHING: Input = Input { supply: Supply::Nothing, word: 0, text: Vec::new() };

/// The fields of one event or span that a condition names.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// By name, or empty if it has none of them.
    inputs: Vec<Input>,
    variables: [u32; 3],
}

/// For each of a class's fields, its place among the names and its type, if it is named.
type Named = Vec<Option<(usize, Supply)>>;

pub struct Condition {
    expr: Expr,
    /// It needs no more than one of its names, and a comparison with any other is false.
    is_lenient: bool,
    names: Vec<String>,
    /// The places among the names of the facts, in the order of their declaration.
    facts: [Option<usize>; 5],
    /// Begins with the types of the facts: a number, a text and an outcome.
    types: Vec<Type>,
    /// By class index. Trailing fields that are not named are left out.
    classes: Vec<Option<Named>>,
    programs: Vec<(Vec<Supply>, Option<Program>)>,
    /// Holds the facts during a test, by name.
    fact_inputs: Vec<Input>,
}

impl Condition {
    /// As `--filter` and triggers are: it applies only where every name has a field.
    pub fn strict(expr: Expr) -> Self {
        let mut names = Vec::from_iter(expr.fields().map(|field| field.0.to_owned()));
        names.sort_unstable();
        names.dedup();
        let facts = ["duration", "interval", "outcome", "trace_id", "marker"];
        Self {
            facts: facts.map(|fact| names.iter().position(|name| name == fact)),
            types: vec![Type::Scalar(Scalar::U64), Type::Text, Type::Enum(Outcome::labels())],
            fact_inputs: vec![NOTHING; names.len()],
            classes: Vec::new(),
            programs: Vec::new(),
            is_lenient: false,
            names,
            expr,
        }
    }

    /// As `--where` is: it applies where any name has a field.
    pub fn lenient(expr: Expr) -> Self {
        Self { is_lenient: true, ..Self::strict(expr) }
    }

    pub fn names(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
    }

    /// Whether the name stands for a fact of these values, since no field has taken it.
    pub fn needs_fact(&self, name: &str, values: &Values) -> bool {
        let place = self.names.iter().position(|it| it == name);
        place.is_some_and(|at| values.inputs.get(at).is_none_or(|it| it.supply == Supply::Nothing))
    }

    /// Of an instant, or of a span so far.
    #[inline]
    pub fn values_of(&mut self, event: &Event<'_>) -> Values {
        let variables = [event.tid, event.pid, event.cpu.unwrap_or(u32::MAX)];
        let mut values = Values { inputs: Vec::new(), variables };
        self.add(event, &mut values);
        values
    }

    /// Adds the event's fields. Each replaces an earlier one of its name.
    #[inline]
    pub fn add(&mut self, event: &Event<'_>, values: &mut Values) {
        if self.classes.get(event.class_index).is_none_or(Option::is_none) {
            self.learn(event.class_index, event.class);
        }
        let named = self.classes[event.class_index].as_deref().unwrap_or_default();
        if named.is_empty() {
            return;
        }
        values.inputs.resize(self.names.len(), NOTHING);
        for (named, (_, value)) in named.iter().zip(event.values()) {
            if let &Some((at, supply)) = named {
                values.inputs[at] = Input::of(value, supply);
            }
        }
    }

    #[cold]
    fn learn(&mut self, index: usize, class: &Arc<Class>) {
        let mut named = Named::new();
        for field in &class.fields {
            named.push(self.names.iter().position(|name| *name == field.name).map(|at| {
                let known = self.types.iter().position(|ty| *ty == field.ty);
                let ty = known.unwrap_or_else(|| {
                    self.types.push(field.ty.clone());
                    self.types.len() - 1
                });
                (at, Supply::Typed(ty))
            }));
        }
        while named.pop_if(|it| it.is_none()).is_some() {}
        self.classes.resize_with(self.classes.len().max(index + 1), || None);
        self.classes[index] = Some(named);
    }

    /// `None` if the condition does not apply, for lack of fields.
    #[inline]
    pub fn test(&mut self, values: &Values, facts: Facts<'_>) -> Option<bool> {
        let has_fact = self.set_facts(facts);
        if values.inputs.is_empty() && !has_fact && !self.names.is_empty() {
            return None;
        }
        let subject = Subject { values, facts: &self.fact_inputs };
        let supplies = (0..self.names.len()).map(|at| subject.input(at).supply);
        let known = self.programs.iter().position(|it| it.0.iter().copied().eq(supplies.clone()));
        let index = known.unwrap_or_else(|| {
            let supplies = Vec::from_iter(supplies);
            let program = compile(&self.expr, &self.names, &supplies, &self.types, self.is_lenient);
            self.programs.truncate(self.programs.len() % PROGRAMS);
            self.programs.push((supplies, program));
            self.programs.len() - 1
        });
        self.programs[index].1.as_ref().map(|program| program.run(&subject))
    }

    /// Says whether any that is named is known.
    #[inline]
    fn set_facts(&mut self, facts: Facts<'_>) -> bool {
        let [duration, interval, outcome, trace_id, marker] = self.facts;
        let mut has_fact = false;
        let mut set = |at: Option<usize>, ty, word: Option<u64>, text: &[u8]| {
            if let Some(input) = at.map(|at| &mut self.fact_inputs[at]) {
                input.supply = word.map_or(Supply::Nothing, |_| Supply::Typed(ty));
                input.word = word.unwrap_or(0);
                text.clone_into(&mut input.text);
                has_fact |= word.is_some();
            }
        };
        set(duration, 0, facts.duration, &[]);
        set(interval, 0, facts.interval, &[]);
        set(outcome, 2, facts.outcome.map(|outcome| outcome as u64), &[]);
        let id = facts.trace_id.filter(|_| trace_id.is_some()).map(|id| id.to_string());
        for (at, text) in [(trace_id, id.as_deref()), (marker, facts.marker)] {
            set(at, 1, text.map(|_| 0), text.unwrap_or_default().as_bytes());
        }
        has_fact
    }
}

#[cold]
fn compile(
    expr: &Expr,
    names: &[String],
    supplies: &[Supply],
    types: &[Type],
    is_lenient: bool,
) -> Option<Program> {
    let shapes = supplies.iter().map(|supply| match *supply {
        Supply::Nothing if !is_lenient => None,
        Supply::Nothing | Supply::Null => Some(Shape::Absent),
        Supply::Typed(ty) => Some(shape_of(&types[ty])),
    });
    let fields = names.iter().zip(shapes).map(|(name, shape)| Some((name.as_str(), shape?)));
    let bind = if is_lenient { Program::bind_leniently } else { Program::bind };
    bind(expr, &fields.collect::<Option<_>>()?).ok()
}

pub(crate) fn shape_of(ty: &Type) -> Shape<'_> {
    match ty {
        Type::Scalar(Scalar::F32) => Shape::F32,
        Type::Scalar(Scalar::F64) => Shape::F64,
        Type::Scalar(scalar) if scalar.is_signed() => Shape::Signed,
        Type::Scalar(_) => Shape::Unsigned,
        Type::Enum(labels) => Shape::Enum(labels),
        Type::Text => Shape::Text,
        Type::List(_) | Type::Texts => Shape::List,
        Type::U128 => Shape::U128,
        Type::I128 => Shape::I128,
    }
}

impl Input {
    fn of(value: Value<'_>, supply: Supply) -> Self {
        let (word, text) = match value {
            Value::Null => return Self { supply: Supply::Null, ..NOTHING },
            Value::Text(text) => (0, text.bytes().into_owned()),
            Value::U128(n) => (0, n.to_le_bytes().into()),
            Value::I128(n) => (0, n.to_le_bytes().into()),
            Value::Unsigned(n) | Value::Pointer(n) | Value::Duration(n) => (n, Vec::new()),
            Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, .. } => {
                (n as u64, Vec::new())
            }
            Value::F32(x) => (x.to_bits().into(), Vec::new()),
            Value::F64(x) => (x.to_bits(), Vec::new()),
            Value::Bool(truth) => (truth.into(), Vec::new()),
            Value::List(_) | Value::Texts(_) => (0, Vec::new()),
        };
        Self { supply, word, text }
    }
}

struct Subject<'a> {
    values: &'a Values,
    facts: &'a [Input],
}

impl Subject<'_> {
    #[inline]
    fn input(&self, at: usize) -> &Input {
        let field = self.values.inputs.get(at).filter(|it| it.supply != Supply::Nothing);
        field.unwrap_or(&self.facts[at])
    }
}

impl Inputs for Subject<'_> {
    fn word(&self, field: usize) -> u64 {
        self.input(field).word
    }

    fn text(&self, field: usize) -> &[u8] {
        &self.input(field).text
    }

    fn variable(&self, variable: Variable) -> u32 {
        self.values.variables[variable as usize]
    }
}
