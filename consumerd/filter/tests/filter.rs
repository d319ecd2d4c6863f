//! The filter, from text to verdict, agrees with a plain evaluator of the same tree.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ust_abi::filter::{Inputs, Program, Schema, Shape, Variable};
use ust_filter::parse;

#[derive(Clone, Debug)]
struct Event {
    u: u64,
    s: i64,
    f: f64,
    t: String,
}

impl Inputs for Event {
    fn word(&self, field: usize) -> u64 {
        [self.u, self.s as u64, self.f.to_bits()][field]
    }

    fn text(&self, _: usize) -> &[u8] {
        self.t.as_bytes()
    }

    fn variable(&self, variable: Variable) -> u32 {
        variable as u32 + 10
    }
}

#[derive(Clone, Debug)]
enum Tree {
    Number(u64),
    Name(&'static str),
    Sign(&'static str, Box<Tree>),
    Pair(Box<Tree>, &'static str, Box<Tree>),
    /// `f * 2.5 OP tree`.
    Float(&'static str, Box<Tree>),
    Text(&'static str, String),
}

const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
/// From the loosest to the tightest.
const LEVELS: [&[&str]; 9] = [
    &["||"],
    &["&&"],
    &COMPARISONS,
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> bool {
    [a == b, a != b, a < b, a <= b, a > b, a >= b]
        [COMPARISONS.iter().position(|&it| it == operator).unwrap()]
}

fn fits(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((head, rest)) => text
            .strip_prefix(head)
            .is_some_and(|text| (0..=text.len()).any(|at| fits(rest, &text[at..]))),
    }
}

impl Tree {
    /// With only the parentheses that precedence needs, in a place that binds at `floor`.
    fn text(&self, floor: usize) -> String {
        let (level, text) = match self {
            Self::Number(n) => return n.to_string(),
            Self::Name(name) => return (*name).to_owned(),
            Self::Sign(sign, tree) => return format!("{sign}{}", tree.text(LEVELS.len())),
            Self::Float(operator, tree) => (2, format!("f * 2.5 {operator} {}", tree.text(3))),
            Self::Text(operator, pattern) => (2, format!("t {operator} '{pattern}'")),
            Self::Pair(left, operator, right) => {
                let level = LEVELS.iter().position(|level| level.contains(operator)).unwrap();
                (
                    level,
                    format!(
                        "{} {operator} {}",
                        left.text(level + usize::from(level == 2)),
                        right.text(level + 1)
                    ),
                )
            }
        };
        if level < floor { format!("({text})") } else { text }
    }

    fn value(&self, event: &Event) -> i128 {
        match self {
            Self::Number(n) => (*n).into(),
            Self::Name("u") => event.u.into(),
            Self::Name("s") => event.s.into(),
            Self::Name("$tid") => 10,
            Self::Name("$cpu") => 12,
            Self::Name(_) => 1_500_000,
            Self::Sign("!", tree) => (tree.value(event) == 0).into(),
            Self::Sign("-", tree) => tree.value(event).wrapping_neg(),
            Self::Sign(_, tree) => !tree.value(event),
            Self::Float(operator, tree) => {
                compare(operator, event.f * 2.5, tree.value(event) as f64).into()
            }
            Self::Text(operator, pattern) => {
                (fits(pattern, &event.t) == (*operator == "==")).into()
            }
            Self::Pair(left, operator, right) => {
                match (left.value(event), *operator, right.value(event)) {
                    (a, "||", b) => (a != 0 || b != 0).into(),
                    (a, "&&", b) => (a != 0 && b != 0).into(),
                    (a, "|", b) => a | b,
                    (a, "^", b) => a ^ b,
                    (a, "&", b) => a & b,
                    (a, "<<", b @ 0..128) => a << b,
                    (a, ">>", b @ 0..128) => a >> b,
                    (_, "<<" | ">>", _) | (_, "/" | "%", 0) | (i128::MIN, "/" | "%", -1) => 0,
                    (a, "+", b) => a.wrapping_add(b),
                    (a, "-", b) => a.wrapping_sub(b),
                    (a, "*", b) => a.wrapping_mul(b),
                    (a, "/", b) => a / b,
                    (a, "%", b) => a % b,
                    (a, operator, b) => compare(operator, a, b).into(),
                }
            }
        }
    }
}

fn edgy() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..4_u64,
        any::<u64>(),
        (0..4_u64).prop_map(|n| u64::MAX - n),
        (0..4_u64).prop_map(|n| (1 << 63) - 2 + n)
    ]
}

fn tree() -> impl Strategy<Value = Tree> {
    use proptest::sample::select;
    let leaf = prop_oneof![
        3 => edgy().prop_map(Tree::Number),
        3 => select(&["u", "s", "u", "s", "$tid", "$cpu", "1.5ms"]).prop_map(Tree::Name),
        1 => (select(&["==", "!="]), "[ab*]{0,10}").prop_map(|(operator, pattern)| Tree::Text(operator, pattern)),
    ];
    leaf.prop_recursive(5, 24, 2, |tree| {
        let tree = tree.prop_map(Box::new);
        prop_oneof![
            6 => (tree.clone(), select(LEVELS.concat()), tree.clone()).prop_map(|(left, operator, right)| Tree::Pair(left, operator, right)),
            2 => (select(&["!", "-", "~"]), tree.clone()).prop_map(|(sign, tree)| Tree::Sign(sign, tree)),
            1 => (select(&COMPARISONS), tree).prop_map(|(operator, tree)| Tree::Float(operator, tree)),
        ]
    })
}

fn schema() -> Schema<'static> {
    Schema::from_iter([
        ("u", Shape::Unsigned),
        ("s", Shape::Signed),
        ("f", Shape::F64),
        ("t", Shape::Text),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_filter_agrees_with_the_reference(tree in tree(), u in edgy(), s in edgy(), f in any::<f64>(), t in "[ab]{0,10}") {
        let (event, text) = (Event { u, s: s as i64, f, t }, tree.text(0));
        let program = Program::bind(&parse(&text).unwrap(), &schema()).unwrap();
        prop_assert_eq!(program.run(&event), tree.value(&event) != 0, "{}", text);
    }
}

#[test]
fn every_comparison_of_a_field_with_an_edge_is_exact() {
    let edges = [0, 1, (1 << 63) - 1, 1 << 63, (1 << 63) + 1, u64::MAX];
    for (name, operator) in
        ["u", "s"].into_iter().flat_map(|name| COMPARISONS.map(|operator| (name, operator)))
    {
        for constant in
            edges.map(Tree::Number).into_iter().flat_map(|n| [Tree::Sign("-", n.clone().into()), n])
        {
            let tree = Tree::Pair(Tree::Name(name).into(), operator, constant.into());
            let program = Program::bind(&parse(&tree.text(0)).unwrap(), &schema()).unwrap();
            for event in edges.map(|n| Event { u: n, s: n as i64, f: 0.0, t: String::new() }) {
                assert_eq!(
                    program.run(&event),
                    tree.value(&event) != 0,
                    "{} on {event:?}",
                    tree.text(0)
                );
            }
        }
    }
}

#[test]
fn a_filter_past_a_limit_is_refused() {
    let nested = |open: &str, times| format!("{}1{}", open.repeat(times), ")".repeat(times));
    for (text, limit) in [
        ("1".repeat(1025), "1024 bytes"),
        (nested("(", 33), "32 deep"),
        (nested("1+(", 16), "16 deep"),
        (["1"; 65].join("+"), "128 terms"),
    ] {
        assert!(parse(&text).unwrap_err().message.contains(limit), "{limit}");
    }
}
