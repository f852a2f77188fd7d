//! Whose version of a path counts, given the last one that both sides had.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agreed,
    ToGuest,
    ToHost,
    /// Two different edits. Both stay until the user chooses.
    Conflict,
}

/// `None` stands for no file. A change on one side moves, and an edit beats a deletion.
pub fn decide<Version: Eq>(base: Option<Version>, host: Option<Version>, guest: Option<Version>) -> Verdict {
    match () {
        () if host == guest => Verdict::Agreed,
        () if guest == base => Verdict::ToGuest,
        () if host == base => Verdict::ToHost,
        () if guest.is_none() => Verdict::ToGuest,
        () if host.is_none() => Verdict::ToHost,
        () => Verdict::Conflict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_version_that_both_had_is_ever_given_up_and_the_sides_are_equal() {
        let versions = [None, Some(1), Some(2), Some(3)];
        for (base, host, guest) in (0..64).map(|n| (versions[n % 4], versions[n / 4 % 4], versions[n / 16])) {
            let (given_up, mirrored) = match decide(base, host, guest) {
                Verdict::ToGuest => (guest, Verdict::ToHost),
                Verdict::ToHost => (host, Verdict::ToGuest),
                either => (None, either),
            };
            assert!(given_up.is_none() || given_up == base, "{base:?} {host:?} {guest:?}");
            assert_eq!(decide(base, guest, host), mirrored);
            let are_two_edits = host.is_some() && guest.is_some() && ![base, guest].contains(&host) && guest != base;
            assert_eq!(mirrored == Verdict::Conflict, are_two_edits);
        }
    }
}
