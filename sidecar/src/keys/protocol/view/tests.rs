use super::{
    requests::{MAX_ABSENT_NAMES, MAX_SPELLINGS},
    *,
};
use crate::{keys::rows::tests::rows, kms::route::KeyUse};

const ONE_VERSION: &str = "k=1 k@0=7";

fn compare(view: &mut View, stored: &str) -> Changes {
    view.compare(&BTreeMap::from([("k".to_owned(), rows(stored))]), Changes::default())
}

fn serving(caches: Caches) -> View {
    let mut view = View::new(History::Known);
    view.jvm_listens_as("first");
    view.refreshed("k", rows(ONE_VERSION).versions(), Duration::ZERO);
    (view.jvm.check, view.registration) = (Check::Passed(caches), Registration::Unbroken);
    view
}

fn use_once(view: &mut View, key_use: KeyUse) {
    let uses = [key_use];
    assert_eq!(view.admit(&uses, true), Admission::Open);
    view.end_use(&uses);
}

#[test]
fn a_known_version_needs_no_database_and_an_unknown_one_does() {
    let mut view = serving(Caches::CanBeEmptied);
    assert_eq!(view.admit(&[KeyUse::version("K@0")], false), Admission::Open);
    assert_eq!(view.admit(&[KeyUse::version("k@1")], false), Admission::Sync);
    assert_eq!(view.admit(&[KeyUse::version("k@1")], true), Admission::Open);
}

#[test]
fn off_the_register_every_request_needs_the_database_and_an_absent_key_is_refused() {
    let mut view = serving(Caches::CanBeEmptied);
    view.registration = Registration::Lapsed;
    assert_eq!(view.admit(&[KeyUse::name("k")], false), Admission::Sync);
    assert_eq!(view.admit(&[KeyUse::name("k")], true), Admission::Open);
    assert!(matches!(view.admit(&[KeyUse::version("k@1")], true), Admission::Refuse(_)));
}

#[test]
fn a_write_closes_its_key_alone_and_sees_requests_in_flight() {
    let (mut view, uses) = (serving(Caches::CanBeEmptied), [KeyUse::name("K")]);
    assert!(view.admit_at_once(&uses) && view.admit_at_once(&uses));
    assert!(!view.end_use(&uses), "nothing waits yet");
    view.begin_write("k");
    assert_eq!(view.admit(&uses, false), Admission::Wait(&uses[0]));
    assert_eq!(view.admit(&[KeyUse::name("other")], true), Admission::Open);
    assert!(view.must_drain("k") && view.end_use(&uses) && !view.must_drain("k"));
}

#[test]
fn a_half_written_roll_is_no_change_and_a_whole_one_leaves_the_key_open() {
    let mut view = serving(Caches::CanBeEmptied);
    assert_eq!(compare(&mut view, "k=2 k@0=7"), Changes::default());
    assert_eq!(compare(&mut view, "k=1 k@0=7 k@1=8"), Changes::default());
    assert!(compare(&mut view, "k=2 k@0=7 k@1=8").changed.contains("k"));
    assert_eq!(view.admit(&[KeyUse::name("k")], false), Admission::Open);
}

#[test]
fn removed_or_replaced_material_closes_the_key_until_it_is_dropped() {
    for stored in ["", "k=1 k@0=8"] {
        let (mut view, uses) = (serving(Caches::CanBeEmptied), [KeyUse::name("k")]);
        assert!(compare(&mut view, stored).removed.contains("k"));
        assert_eq!(view.admit(&uses, true), Admission::Wait(&uses[0]));
        assert!(view.refreshed("k", rows(stored).versions(), Duration::ZERO));
        assert_eq!(view.admit(&uses, true), Admission::Open);
    }
}

#[test]
fn without_invalidation_only_a_restart_drops_a_key_that_was_used() {
    let mut unused = serving(Caches::KeptUntilRestart);
    compare(&mut unused, "");
    assert!(unused.refreshed("k", Vec::new(), Duration::ZERO));

    let (mut served, uses) = (serving(Caches::KeptUntilRestart), [KeyUse::name("k")]);
    served.admit(&uses, false);
    compare(&mut served, "");
    assert!(!served.refreshed("k", Vec::new(), Duration::ZERO));
    assert!(matches!(served.admit(&uses, true), Admission::Refuse(_)) && served.restart_reason().is_some());
    served.jvm_listens_as("first");
    assert!(served.restart_reason().is_some());
    served.jvm_listens_as("second");
    assert_eq!(served.restart_reason(), None);
}

#[test]
fn a_reading_older_than_our_own_write_removes_nothing() {
    let mut view = serving(Caches::CanBeEmptied);
    view.begin_reading();
    view.begin_write("k");
    view.wrote(&KeyUse::name("k"), rows("k=2 k@0=7 k@1=8").versions(), Duration::ZERO);
    view.end_write();
    assert_eq!(compare(&mut view, ONE_VERSION), Changes::default());
    assert!(view.needs_reading());
}

#[test]
fn a_spelling_that_was_forgotten_or_that_a_roll_missed_is_invalidated_before_it_is_used() {
    let mut view = serving(Caches::CanBeEmptied);
    for number in 0..=MAX_SPELLINGS {
        view.admit(&[KeyUse::name(&format!("k@{number}"))], false);
    }
    let forgotten = [KeyUse::name("k@0")];
    assert_eq!(view.admit(&forgotten, false), Admission::Invalidate(&forgotten[0]));

    let (mut view, other) = (serving(Caches::CanBeEmptied), [KeyUse::name("K")]);
    use_once(&mut view, KeyUse::name("K"));
    use_once(&mut view, KeyUse::name("k"));
    view.wrote(&KeyUse::name("k"), rows("k=2 k@0=7 k@1=8").versions(), Duration::ZERO);
    assert_eq!(view.admit(&other, false), Admission::Invalidate(&other[0]));
    assert!(view.admit_at_once(&[KeyUse::name("k")]));
}

#[test]
fn asking_for_absent_keys_neither_grows_the_view_nor_costs_a_restart() {
    let mut view = serving(Caches::KeptUntilRestart);
    for number in 0..MAX_ABSENT_NAMES {
        use_once(&mut view, KeyUse::name(&number.to_string()));
    }
    assert_eq!(view.admit(&[KeyUse::name("more")], true), Admission::Refuse(Unavailable::TooManyAbsentNames));
    view.begin_sync();
    use_once(&mut view, KeyUse::name("7"));
    view.forget_absent_names();
    assert_eq!(view.keys.keys().collect::<Vec<_>>(), ["7", "k"], "one was asked for during the sync");
    compare(&mut view, "");
    assert!(view.refreshed("k", Vec::new(), Duration::ZERO) && view.in_flight.is_empty());
}

#[test]
fn a_request_for_a_key_in_use_adds_no_record_and_the_records_restore_the_view() {
    let mut view = serving(Caches::CanBeEmptied);
    let mut records = view.take_records();
    use_once(&mut view, KeyUse::name("K"));
    records.extend(view.take_records());
    use_once(&mut view, KeyUse::name("K"));
    assert_eq!(view.take_records(), []);
    compare(&mut view, "");
    records.extend(view.take_records());
    let restored = View::restore(records);
    assert_eq!((restored.jvm, restored.keys, restored.dropping), (view.jvm, view.keys, view.dropping));
}

#[test]
fn a_keys_age_ends_with_the_key_and_outlives_a_front_only_on_the_same_boot() {
    let at = Duration::from_secs;
    let mut view = serving(Caches::CanBeEmptied);
    view.refreshed("k", rows(ONE_VERSION).versions(), at(5));
    let restored = View::restore(view.all_records());
    assert_eq!([4, 5].map(|time| restored.saw_key_after("k", at(time))), [true, false]);
    view.jvm.instance = None;
    assert!(!View::restore(view.all_records()).saw_key_after("k", at(4)));
    view.refreshed("k", Vec::new(), at(6));
    assert!(view.keys.is_empty());
}
