//! Seeds and modelled time.

use super::*;

#[test]
fn every_collective_is_right_under_a_seed_across_servers() {
    for (collective, _) in COLLECTIVES {
        let json = quick(&format!(
            "{collective} --chip 910b --ranks 10 -r 9 -e 3K --seed 7"
        ));
        assert_eq!(
            json!([json["mode"], json["seed"], json["calibrated"]]),
            json!(["sim", 7, true])
        );
    }
}

#[test]
fn modelled_time_is_the_links_and_gives_the_bandwidths() {
    // A 910B's link carries 18.3 GB/s.
    let args = "broadcast --chip 910b --ranks 2 -b 16M -e 16M --algorithm hub";
    let json = quick(&format!("{args} --mode sim"));
    let number = |key| json["rows"][0][key].as_f64().unwrap();
    let gbps = f64::from(16 << 20) / number("modelled_us") / 1e3;
    assert!((17.0..18.3).contains(&gbps), "{json}");
    assert!((number("alg_gbps") / gbps - 1.0).abs() < 1e-9);

    let timed = bench(&format!("{args} --timing-only -n 5 --format json"), 0);
    let timed: Value = serde_json::from_str(&timed).unwrap();
    let each_us = timed["rows"][0]["modelled_us"].as_f64().unwrap();
    assert!((each_us - number("modelled_us")).abs() < 0.01, "{timed}");
    assert_eq!(column(&timed, "wrong"), [Value::Null]);
}

#[test]
fn a_seed_replays_and_another_differs() {
    let time = |more| {
        column(
            &quick(&format!("all-reduce -e 1K --seed {more}")),
            "modelled_us",
        )
    };
    let alone = time("1 --algorithm ring");
    assert_eq!(alone, time("1 --algorithm hub,ring")[1..]);
    assert_ne!(alone, time("2 --algorithm ring"));
}

#[test]
fn timing_only_goes_beyond_memory_and_says_what_it_left_out() {
    let table = bench(
        "all-reduce --ranks 64 -b 4G --timing-only --algorithm rhd",
        0,
    );
    for words in [
        "modelled time",
        "950's model is uncalibrated",
        "# wall: ",
        " N/A ",
        "Nothing was checked",
    ] {
        assert!(table.contains(words), "{table}");
    }
    assert!(!table.contains("OK"), "{table}");
}
