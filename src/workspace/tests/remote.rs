use super::*;

pub const LFS_COMMIT: &str =
    "git lfs install >/dev/null; git lfs track '*.bin'; echo large >a.bin; git add -A; git commit -qm lfs";

impl World {
    /// With a stand-in for `bothy exec --vm shop --cwd / --`.
    pub fn add_remote(&self) -> String {
        let body =
            r#"[ "$1 $2 $3 $4 $5 $6" = "exec --vm shop --cwd / --" ] && shift 6 && HOME=${0%/*}/guest exec "$@""#;
        self.host(&format!("printf '#!/bin/sh\\n%s\\n' '{body}' >~/bothy; chmod +x ~/bothy"));
        add_remote(&self.checkout, "shop", &self.root.path().join("bothy"), DIR).unwrap()
    }

    pub fn remove_remote(&self) {
        remove_remote(&home_repository(&self.state, Some(&self.checkout)).unwrap().unwrap(), "shop").unwrap();
    }
}

#[test]
fn plain_git_fetches_branches_only_and_they_outlive_the_remote() {
    let world = World::repository("git config fetch.prune true; git config fetch.pruneTags true; git tag v1").copied();
    world.guest("git switch -qc feature; git commit -qm feature --allow-empty; git tag v2; git tag -d v1");
    assert_eq!([world.add_remote(), world.add_remote()], ["bothy-shop"; 2]);
    world.host("cd src; git fetch -q bothy-shop");
    for _ in 0..2 {
        world.remove_remote();
    }
    let refs = world.host("git remote; ! grep bothy .git/config; git for-each-ref --format='%(refname:short)'");
    assert_eq!(refs, "main\nbothy/shop/feature\nbothy/shop/main\nv1");
}

#[test]
fn a_remote_of_the_users_own_is_left_alone() {
    let world = World::repository("git remote add bothy-shop ../mine");
    assert!(add_remote(&world.checkout, "shop", Path::new("bothy"), DIR).is_err());
    world.remove_remote();
    assert_eq!(world.host("git remote get-url bothy-shop"), "../mine");
}

#[test]
fn malformed_objects_are_refused() {
    let world = World::repository("").copied();
    world.guest(
        r"tree=$(printf '100644 blob %s\t.GIT\n' $(git rev-parse :README) | git mktree)
        git branch bad $(git commit-tree -m bad $tree)",
    );
    let error = world.workspace().rescue(Some(&world.checkout), "shop", &Silent).unwrap_err();
    assert!(error.detail.unwrap().contains("hasDotgit"));
    world.add_remote();
    assert_eq!(world.host("git fetch -q bothy-shop 2>/dev/null || echo refused; git branch -r"), "refused");
}

#[test]
fn lfs_objects_come_with_plain_git_lfs() {
    if !has_lfs() {
        return;
    }
    let world = World::repository("git lfs install >/dev/null").copied();
    world.guest(LFS_COMMIT);
    world.add_remote();
    world.host("git fetch -q bothy-shop");
    assert_eq!(world.host("git lfs fetch bothy-shop bothy/shop/main >/dev/null; cat .git/lfs/objects/*/*/*"), "large");
}

#[test]
fn the_next_vm_of_a_name_overwrites_no_work_of_the_last() {
    let world = World::repository("").copied();
    world.guest("git switch -qc topic; git commit -qm fetched --allow-empty; git switch -q main");
    world.add_remote();
    world.host("git fetch -q bothy-shop");
    world.guest("git commit -qm rescued --allow-empty");
    assert_eq!(world.workspace().rescue(Some(&world.checkout), "shop", &Silent).unwrap(), ["bothy/shop.saved/main"]);
    world.remove_remote();

    world.guest(r#"rm -rf "$PWD""#);
    world.copy();
    world.guest("git branch topic");
    world.add_remote();
    let subjects = world.host("git fetch -q --prune bothy-shop; git for-each-ref --format='%(subject)' refs/remotes");
    assert_eq!(subjects, "rescued\nfetched\nfirst\nfirst");
}
