//! `ustctl export --format parquet`, as DuckDB and pandas read it.

use serde_json::{Value, json};
use tempfile::TempDir;
use ust_ctf::{Class, Scalar};

use crate::command::*;
use crate::script::*;

/// A folder that holds the dataset `fleet`, to which each script is exported by itself.
fn fleet<const N: usize>(scripts: [Script; N]) -> TempDir {
    let out = tempfile::tempdir().unwrap();
    for dir in scripts.map(Script::finish) {
        export("parquet", &[dir.path()], &out.path().join("fleet"));
    }
    out
}

fn query(out: &TempDir, sql: &str) -> Value {
    const RUN: &str = "
import duckdb, json, sys
print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))";
    python(RUN, sql, out.path())
}

#[test]
fn a_marker_s_table_has_its_fields_with_their_types() {
    let mut script = Script::new();
    script.at(1_234_567).mark("t/all", EVERY_TYPE);
    let out = fleet([script]);
    let names: Vec<_> = EVERY_TYPE.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let select =
        |columns: &str| format!("SELECT {columns} FROM 'fleet/markers/t/all/*/*/*.parquet'");
    let row = json!([[
        255,
        65535,
        u32::MAX,
        u64::MAX,
        -128,
        -32768,
        i32::MIN,
        i64::MIN,
        0.25,
        -1.5,
        true,
        0xdead_beef_u32,
        1500,
        "größe",
        [1, -1],
        "Green",
    ]]);
    assert_eq!(query(&out, &select(&names.join(", "))), row);
    let types = select("typeof(u8), typeof(i16), typeof(f32), typeof(shorts), typeof(time)");
    let expected =
        json!([["UTINYINT", "SMALLINT", "FLOAT", "SMALLINT[]", "TIMESTAMP WITH TIME ZONE"]]);
    assert_eq!(query(&out, &types), expected);
    let place =
        json!([["alpha", "2023-11-14", EPOCH / 1000 + 1234, EPOCH + 1_234_567, 1_234_567, PID, 0]]);
    assert_eq!(query(&out, &select("host, date, epoch_us(time), wall_ns, ts, pid, cpu")), place);
}

#[test]
fn sites_that_differ_share_a_table_and_no_name_is_lost() {
    let mut script = Script::new();
    let counted = Class { context: vec!["page-faults".into()], ..class("t/n") };
    script.mark("t/n", &[("v", number(1)), ("PID", number(2)), ("host", Arg::Text(b""))]);
    script.at(1).event(
        counted,
        &[9],
        &[("v", Arg::Text(b"one")), ("l", Arg::List(Scalar::U8, &[]))],
    );
    script.at(2).mark("t/n", &[("l", Arg::List(Scalar::U8, &[4, 5]))]);
    let sql = "SELECT v_u64, v_text, field_PID, field_host, l, context_page_faults
               FROM 'fleet/markers/t/n/*/*/*.parquet' ORDER BY ts";
    let rows = json!([
        [1, null, 2, "", null, null],
        [null, "one", null, null, [], 9],
        [null, null, null, null, [4, 5], null],
    ]);
    assert_eq!(query(&fleet([script]), sql), rows);
}

#[test]
fn spans_say_whether_they_are_whole_and_events_name_their_span() {
    let mut script = Script::new();
    script.end("t/s", 1).at(1).begin("t/s", &[2], &[]).at(2).begin("t/s", &[3, 2], &[]);
    script.mark("t/n", &[]).on(41).at(7).end("t/s", 3);
    let out = fleet([script]);
    let sql = "SELECT state, ts, duration_ns, parent_id, end_tid FROM 'fleet/spans/*/*/*.parquet' ORDER BY ts";
    let rows = json!([
        ["begun_before", 0, null, null, 40],
        ["unfinished", 1, null, null, null],
        ["whole", 2, 5, 2, 41]
    ]);
    assert_eq!(query(&out, sql), rows);
    assert_eq!(
        query(&out, "SELECT parent_id FROM 'fleet/markers/t/n/*/*/*.parquet'"),
        json!([[3]])
    );
}

#[test]
fn pandas_keeps_every_digit_beside_a_null_and_joins_children_to_their_parents() {
    const RUN: &str = "
import json, pandas as pd
spans, marks = (pd.read_parquet(f'fleet/{table}') for table in ['spans', 'markers/t/n'])
def parents(children):
    joined = children.merge(spans, left_on='parent_id', right_on='span_id').sort_values('ts_x')
    return [int(id) for id in joined.span_id_y]
exact = [[int(n) for n in marks[name].dropna()] for name in ['u', 'i', 'context_page_faults']]
print(json.dumps([parents(spans), parents(marks), exact, int(spans.parent_id.isna().sum())]))";
    // As floats, these are all one number.
    let [outer, middle, inner] = [1, 2, 3].map(|n| (1 << 63) + n);
    let mut script = Script::new();
    script.mark("t/n", &[]).at(1).begin("t/s", &[outer], &[]);
    script.at(2).begin("t/s", &[middle, outer], &[]).at(3).begin("t/s", &[inner, middle], &[]);
    let counted = Class { context: vec!["page-faults".into()], ..class("t/n") };
    let fields = [("u", number(u64::MAX)), ("i", Arg::Bits(Scalar::I64, outer))];
    script.at(4).event(counted.clone(), &[middle], &fields);
    // A counter that could not be read is a null too.
    script.at(5).event(counted, &[u64::MAX], &[]);
    let exact = json!([[u64::MAX], [outer as i64], [middle]]);
    assert_eq!(
        python(RUN, "", fleet([script]).path()),
        json!([[outer, middle], [inner, inner], exact, 1])
    );
}

#[test]
fn pandas_reads_every_type() {
    const RUN: &str = "
import json, pandas as pd
print(json.dumps(pd.read_parquet('fleet/markers/t/all').dtypes.astype(str).to_dict()))";
    let mut script = Script::new();
    script.mark("t/all", EVERY_TYPE).at(1).mark("t/all", &[]);
    let types = python(RUN, "", fleet([script]).path());
    let types = ["time", "u8", "took", "f32", "yes", "text", "shorts"].map(|name| &types[name]);
    let expected =
        ["datetime64[us, UTC]", "UInt8", "UInt64", "float32", "boolean", "str", "object"];
    assert_eq!(types, expected);
}

#[test]
fn the_documented_fleet_query_agrees_with_stats_across_hosts_and_midnight() {
    let dirs = [("alpha", 1), ("beta", 3)].map(|(host, slowness)| {
        let mut script = Script::with(|header| header.host = host.into());
        for id in 0..3000 {
            script.at(id * 3000 * MS).begin("http/request", &[id], &[]);
            script.after(slowness * (US + scatter(id, MS))).end("http/request", id);
        }
        script.finish()
    });
    let (dirs, out) = (dirs.each_ref().map(TempDir::path), tempfile::tempdir().unwrap());
    // An export that is repeated, alone or with others, adds no rows.
    for dirs in [&dirs[..1], &dirs[1..], &dirs] {
        export("parquet", dirs, &out.path().join("fleet"));
    }
    let page = include_str!("../../../docs/export.md");
    let sql = page.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0;
    let (row, span) = (&query(&out, sql)[0], &json(&["stats"], &dirs)["spans"][0]);
    assert_eq!([&row[0], &row[1], &row[2]], [&span["name"], &json!(2), &span["count"]]);
    let [exact, ours] = [&row[3], &span["p99_ns"]].map(|ns| ns.as_u64().unwrap());
    assert!(exact.abs_diff(ours) <= exact / 100, "{exact} {ours}");

    let sql = "SELECT date, count(*) FROM 'fleet/markers/http/request/*/*/*.parquet' GROUP BY 1 ORDER BY 1";
    assert_eq!(query(&out, sql), json!([["2023-11-14", 4 * 2134], ["2023-11-15", 4 * 866]]));
}

#[test]
fn rows_beyond_the_memory_budget_all_arrive() {
    let (mut script, text) = (Script::new(), [b'x'; 10_000]);
    for n in 0..3000 {
        script.at(n).mark("t/big", &[("n", number(n)), ("text", Arg::Text(&text[n as usize..]))]);
    }
    let (out, table) = (fleet([script]), "'fleet/markers/t/big/*/*/*.parquet'");
    let sql = format!(
        "SELECT count(DISTINCT n), (SELECT max(row_group_id) > 0 FROM parquet_metadata({table}))
         FROM {table} WHERE n + length(text) = 10000"
    );
    assert_eq!(query(&out, &sql), json!([[3000, true]]));
}

#[test]
fn names_never_pick_a_path() {
    let mut script = Script::with(|header| header.host = "../../h".into());
    for name in ["../..", "t/../../../../x", "_t/", &"t/long".repeat(100)] {
        script.mark(name, &[]);
    }
    let sql = "SELECT host, count(*) FROM 'fleet/markers/*/*/*/*/*.parquet' GROUP BY 1";
    assert_eq!(query(&fleet([script]), sql), json!([["../../h", 4]]));
}

#[test]
fn more_markers_than_one_pass_writes_each_get_their_table() {
    let mut script = Script::new();
    script.begin("t/outer", &[7], &[]);
    for n in 0..2100 {
        script.after(US).mark(&format!("many/m{n}"), &[("n", number(n))]);
    }
    script.end("t/outer", 7);
    let out = fleet([script]);
    assert_eq!(std::fs::read_dir(out.path().join("fleet/markers/many")).unwrap().count(), 2100);
    // These are on both sides of the border between two passes.
    let sql = "SELECT count(*), sum(n), min(parent_id), count(parent_id)
               FROM 'fleet/markers/many/m204?/*/*/*.parquet'";
    assert_eq!(query(&out, sql), json!([[10, 20_445, 7, 10]]));
    assert_eq!(query(&out, "SELECT count(*) FROM 'fleet/spans/*/*/*.parquet'"), json!([[1]]));
}

#[test]
fn many_rows_keep_their_values_whether_texts_repeat_or_not() {
    const ROWS: u64 = 150_000;
    let (mut script, mut sum) = (Script::new(), 0);
    for n in 0..ROWS {
        let (few, many) = (format!("kind {}", n % 5), format!("{}", n / 1000 * n));
        let wild = if n % 2 == 0 { u64::MAX - n } else { scatter(n, 1 << 30) };
        let texts = [few.as_bytes(), many.as_bytes()].map(Arg::Text);
        let fields = [("n", number(n)), ("few", texts[0]), ("many", texts[1]), ("w", number(wild))];
        script.after(scatter(n, MS)).mark("t/row", &fields[..if n % 7 == 0 { 3 } else { 4 }]);
        sum += if n % 7 == 0 { 0 } else { u128::from(wild) };
    }
    let sql = "SELECT count(DISTINCT n), count(*) FILTER (few = 'kind ' || n % 5), sum(w)::TEXT,
               count(*) FILTER (many = (n // 1000 * n)::TEXT), count(*) FILTER (w IS NULL)
               FROM 'fleet/markers/t/row/*/*/*.parquet'";
    let expected = json!([[ROWS, ROWS, sum.to_string(), ROWS, ROWS.div_ceil(7)]]);
    assert_eq!(query(&fleet([script]), sql), expected);
}
