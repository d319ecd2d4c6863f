//! The docs lead to things that exist.

use ust_tests::built::repository;

#[test]
fn every_source_file_that_the_architecture_names_exists() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let quoted = page.split('`').skip(1).step_by(2);
    let is_path = |text: &&str| {
        ["tracer/", "macros/", "consumerd/", "ctl/"].iter().any(|top| text.starts_with(top))
    };
    let paths: Vec<_> = quoted.filter(is_path).collect();
    assert!(paths.len() > 30);
    assert_eq!(Vec::from_iter(paths.iter().filter(|it| !repository().join(it).exists())), [&""; 0]);
}
