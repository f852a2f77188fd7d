#!/bin/bash
# Carries out the host's requests until its input ends. The host decides everything; a failure ends the session.
#
# A request is its length in bytes on a line, then quoted words: a function, its folder, and its arguments. An answer
# is a list of fields that each end in a zero byte, then an empty one.
set -euo pipefail
shopt -s nullglob dotglob
export LC_ALL=C GIT_TERMINAL_PROMPT=0 GIT_LITERAL_PATHSPECS=1
scratch='' rescues=()
trap 'if [ -n "$scratch" ]; then rm -rf -- "$scratch" "${rescues[@]}"; fi' EXIT

fields() {
  if [ $# -gt 0 ]; then printf '%s\0' "$@"; fi
}

# Like xargs on the array `batch`, with two programs fewer.
in_batches() {
  local start
  for ((start = 0; start < ${#batch[@]}; start += 500)); do "$@" -- "${batch[@]:start:500}" </dev/null; done
}

# In memory, since the disks may be full.
make_scratch() {
  if [ -z "$scratch" ]; then scratch=$(mktemp -dp /dev/shm || mktemp -dp /run/bothy/user || mktemp -d); fi
}

# Lets git look at a folder that is no repository: all of its files are then untracked.
use_git() {
  if [ -e .git ]; then return; fi
  export GIT_DIR=$scratch/stand-in.git
  if [ ! -e "$GIT_DIR" ]; then git init -q --bare --template=; fi
  export GIT_WORK_TREE=$PWD
}

# From here on, git changes a copy of the index, and writes nothing beside it.
use_own_index() {
  local index
  index=$(git rev-parse --git-path index)
  export GIT_INDEX_FILE=$scratch/index
  if [ -e "$index" ]; then cp -p -- "$index" "$GIT_INDEX_FILE"; else rm -f -- "$GIT_INDEX_FILE"; fi
  configure core.splitIndex=false index.sparse=false core.fsmonitor= core.hooksPath=/dev/null
}

# Like `git -c`, for the rest of the subshell.
configure() {
  local setting count=${GIT_CONFIG_COUNT:-0}
  for setting; do
    export "GIT_CONFIG_KEY_$count=${setting%%=*}" "GIT_CONFIG_VALUE_$count=${setting#*=}"
    count=$((count + 1))
  done
  export GIT_CONFIG_COUNT=$count
}

is_obstructed() {
  local folder=$1
  while [[ $folder == */* ]]; do
    folder=${folder%/*}
    if [ -L "$folder" ] || { [ -e "$folder" ] && [ ! -d "$folder" ]; }; then return 0; fi
  done
  return 1
}

# The kind of each path, then the digests of the files, then the targets of the links.
describe() {
  local path files=() links=()
  for path; do
    if is_obstructed "$path"; then
      fields obstructed
    elif [ -L "$path" ]; then
      fields link
      links+=("./$path")
    elif [ -f "$path" ] && [ -r "$path" ]; then
      if [ -x "$path" ]; then fields executable; else fields plain; fi
      files+=("./$path")
    elif [ -d "$path" ]; then
      fields folder
    elif [ -e "$path" ]; then
      fields other
    else
      fields absent
    fi
  done
  batch=("${files[@]}")
  in_batches sha256sum -z
  batch=("${links[@]}")
  in_batches readlink -z
}

# `SIZE STAMP ./PATH` for each path that exists. The stamp changes whenever the file does.
measure() {
  batch=("${@/#/./}")
  in_batches stat --printf '%s %i-%.9Z %n\0' 2>/dev/null || true
}

list_folders() {
  local path
  for path in "${1:-.}"/*; do
    if [ -d "$path" ] && [ ! -L "$path" ]; then fields "${path##*/}"; fi
  done
}

list_links_to_folders() {
  local path
  for path in "${1:-.}"/*; do
    if [ -d "$path" ] && [ -L "$path" ]; then fields "${path##*/}"; fi
  done
}

# The way from the home folder to each of these, through no link.
locate() {
  if [ $# -gt 0 ]; then realpath -z --relative-to ~ -- "$@"; fi
}

locate_repository() {
  locate "./$(git rev-parse --show-cdup 2>/dev/null)"
}

list_worktrees() {
  local line
  git worktree list --porcelain -z | while IFS= read -r -d '' line; do
    if [[ $line == 'worktree '* ]] && git rev-parse --resolve-git-dir "${line#* }/.git" &>/dev/null; then
      locate "${line#* }"
    fi
  done
}

list_files() {
  find "./$1" ! -type d -print0
}

list_nested_repositories() {
  local folder
  find . -type d ! \( -readable -executable \) -prune -o -name .git -prune ! -path ./.git -printf '%h\0' |
    while IFS= read -r -d '' folder; do
      # Caches and test data have things of that name which are no repository.
      if git rev-parse --resolve-git-dir "$folder/.git" &>/dev/null; then fields "$folder"; fi
    done
}

list_tracked() {
  if [ -e .git ]; then git ls-files -z; fi
}

list_lfs_objects() {
  local store
  if [ ! -e .git ]; then return; fi
  store=$(git rev-parse --git-common-dir)/lfs/objects
  if [ -d "$store" ]; then find "$(realpath --relative-to . -- "$store")" -type f -print0; fi
}

# One field of lines: the id that git would give to each of these files.
list_blob_ids() {
  batch=("$@")
  in_batches git hash-object --no-filters
  printf '\n\0'
}

remove() {
  batch=("$@")
  in_batches rm -rf
}

remove_if_empty() {
  batch=("$@")
  in_batches rmdir 2>/dev/null || true
}

# Writes into the files that exist, with the present time, so that watchers and build tools notice.
unpack() {
  head -c "$1" | tar -x -f - --overwrite --touch --no-same-owner
}

pack() {
  fields "${@/#/./}" | tar -c -f - --format=gnu -b 1 --hard-dereference --no-recursion --null -T -
}

# Git overlooks files marked assume-unchanged or skip-worktree, so it gets an index without the marks.
use_unmarked_index() {
  local entry marked=()
  while IFS= read -r -d '' entry; do
    # A sparse checkout lacks files on purpose.
    if [[ $entry == h* ]] || [ -e "${entry:2}" ] || [ -L "${entry:2}" ]; then marked+=("${entry:2}"); fi
  done < <(git ls-files -v -z | grep -z '^[hsS]')
  if [ ${#marked[@]} -eq 0 ]; then return; fi
  use_own_index
  fields "${marked[@]}" | git update-index --no-assume-unchanged -z --stdin
  fields "${marked[@]}" | git update-index --no-skip-worktree -z --stdin
}

overlook() {
  if [ $# -eq 0 ]; then return; fi
  if [ "${GIT_INDEX_FILE-}" != "$scratch/index" ]; then use_own_index; fi
  fields "$@" | git update-index --assume-unchanged -z --stdin
}

# `SIZE PATH` for each tracked file that git might have to read: it was touched, and has kept its mode.
list_touched() {
  GIT_LITERAL_PATHSPECS=0 git diff-files -0 -z --raw --diff-filter=M --ignore-submodules=all -- "$@" |
    sed -znE 'N; s|^:([0-9]+) \1 [^\x00]*\x00|./|p' | xargs -0r stat --printf '%s %n\0' | sed -z 's| \./| |'
}

# Does the comparing for git-lfs, whose filter would write a copy of each file.
overlook_intact_lfs_files() {
  local lfs=':(attr:filter=lfs)' entry path intact=() batch=()
  local -A sizes=() ids=()
  while IFS= read -r -d '' entry; do sizes[${entry#* }]=${entry%% *}; done < <(list_touched "$lfs")
  if [ ${#sizes[@]} -eq 0 ]; then return; fi
  while IFS= read -r -d '' path && read -r entry; do
    case $entry in
    oid*) ids[$path]=${entry#*:} ;;
    "size ${sizes[$path]-}") batch+=("./$path") ;;
    esac
  done < <(GIT_LITERAL_PATHSPECS=0 git grep --cached -zIE --no-{color,line-number,column} '^(oid|size) ' -- "$lfs")
  while IFS= read -r -d '' entry; do
    if [ "${ids[${entry:68}]-}" = "${entry:0:64}" ]; then intact+=("${entry:68}"); fi
  done < <(in_batches sha256sum -z)
  overlook "${intact[@]}"
}

# Names the files of 10 MB or more that no change of line ends could turn into their blob, which git would read whole.
overlook_grown_files() {
  local entry id grown=()
  while IFS= read -r -d '' entry; do
    id=$(git rev-parse ":0:${entry#* }")
    if [ "${entry%% *}" -gt $((2 * $(git cat-file -s "$id"))) ]; then
      grown+=("${entry#* }")
      fields "g $id ${entry#* }"
    fi
  done < <(list_touched | grep -zE '^[0-9]{8}')
  overlook "${grown[@]}"
}

# With `gently`, it writes to no disk and reads no file that is far larger than what git has of it.
status() {
  make_scratch
  (
    if [ $# -gt 0 ]; then
      export GIT_OPTIONAL_LOCKS=0
      configure filter.lfs.process= filter.lfs.required=false
    fi
    if [ -e .git ]; then use_unmarked_index; else fields '# plain'; fi
    if [ -e .git ] && [ $# -gt 0 ]; then
      overlook_intact_lfs_files
      overlook_grown_files
    fi
    for mark in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG rebase-merge rebase-apply; do
      if [ -e ".git/$mark" ]; then fields '# busy'; fi
    done
    use_git
    git status --porcelain=v2 -z --branch --no-ahead-behind --no-renames --untracked-files=all --ignore-submodules=all
  )
}

# One field of lines `TYPE ID NAME`, for the stashes and every worktree's detached head too.
list_tips() {
  local own='%(objecttype) %(objectname)' tagged='%(*objecttype) %(*objectname)' common file
  git for-each-ref --format="%(if)%(*objectname)%(then)$tagged%(else)$own%(end) %(refname)" refs/heads refs/tags
  git rev-list --walk-reflogs --ignore-missing --no-commit-header --format='commit %H stash' refs/stash --
  common=$(git rev-parse --git-common-dir)
  for file in "$common"/{,worktrees/*/}{rebase-merge/autostash,rebase-apply/autostash,MERGE_AUTOSTASH}; do
    if [ -s "$file" ]; then echo "commit $(<"$file") stash"; fi
  done
  for file in "$common"/{,worktrees/*/}HEAD; do
    if [ -s "$file" ] && [[ $(<"$file") =~ ^0*[1-9a-f][0-9a-f]*$ ]]; then echo "commit $(<"$file") detached"; fi
  done
  printf '\n\0'
}

# Walks from the tips on stdin, and leaves out what a remote has.
walk_unpublished() {
  local file cloned=()
  for file in .git/{cloned-tags,shallow}; do
    if [ -f "$file" ]; then mapfile -t -O ${#cloned[@]} cloned <"$file"; fi
  done
  { cat && printf '%s\n' "${cloned[@]/#/^}"; } | git rev-list --ignore-missing "$@" --stdin --not --remotes
}

# One field of lines: the commits behind these tips that no remote has.
list_unpublished() {
  printf '%s\n' "${@:2}" | walk_unpublished --max-count="$1"
  printf '\n\0'
}

# One field of lines: the git-lfs objects that those commits point to. A pointer is smaller than 1 KiB.
list_unpublished_lfs_ids() {
  printf '%s\n' "$@" | walk_unpublished --objects --no-object-names --filter=blob:limit=1k --missing=allow-any |
    git cat-file --batch | sed -n 's/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p'
  printf '\n\0'
}

is_in_current_branch() {
  if [ "$(git symbolic-ref -q HEAD)" = "$2" ] && git merge-base --is-ancestor "$1" HEAD 2>/dev/null; then fields yes; fi
}

set_ref() {
  git -c core.hooksPath=/dev/null update-ref -m 'bothy: from the host' "$@"
}

# Moves to a commit that has arrived. `count` entries for the index come first, then the files to check out.
advance() {
  local branch=$1 commit=$2 expected=$3 count=$4
  shift 4
  fields "${@:1:count}" | git update-index -z --index-info
  batch=("${@:count+1}")
  in_batches git -c lfs.skipDownloadErrors=true checkout-index --force --index
  if [ -z "$branch" ]; then
    set_ref --no-deref HEAD "$commit"
  else
    set_ref "refs/heads/$branch" "$commit" "$expected"
    git -c core.hooksPath=/dev/null symbolic-ref HEAD "refs/heads/$branch"
  fi
}

room_in() {
  echo $(($(stat -f -c '%a * %S' -- "$1")))
}

# Answers with a commit of these paths as they are, and with the repository that holds it until the session ends.
snapshot() {
  local rescue
  make_scratch
  if [ "$(room_in ~)" -le "$(room_in "$scratch")" ] || ! rescue=$(mktemp -dp ~ .bothy-rescue-XXXXXX); then
    rescue=$(mktemp -dp "$scratch")
  fi
  rescues+=("$rescue")
  commit_into "$rescue" "$@"
  locate "$rescue"
}

# Leaves the folder's own repository as it is. What is staged becomes the parent.
commit_into() (
  store=$1/.git
  shift
  use_git
  format=$(git rev-parse --show-object-format)
  common=$(realpath -- "$(git rev-parse --git-common-dir)")
  env -u GIT_DIR -u GIT_WORK_TREE git init -q --bare --template= --object-format="$format" "$store"
  echo "$common/objects" >"$store/objects/info/alternates"
  if [ -f "$common/shallow" ]; then cp -- "$common/shallow" "$store"; fi
  use_own_index
  export GIT_OBJECT_DIRECTORY=$store/objects
  # Whatever writes an index may run git-lfs's filter.
  configure "lfs.storage=$store/lfs"
  export GIT_{AUTHOR,COMMITTER}_NAME=bothy GIT_{AUTHOR,COMMITTER}_EMAIL=bothy@localhost
  parent=$(git rev-parse -q --verify HEAD) || true
  # An index with conflicts makes no tree.
  if ! git diff --cached --quiet && [ -z "$(git ls-files --unmerged)" ]; then
    tree=$(git write-tree)
    parent=$(git commit-tree --no-gpg-sign -m 'Staged work' ${parent:+-p "$parent"} "$tree")
  fi
  rm -f -- "$GIT_INDEX_FILE"
  git read-tree "${parent:---empty}"
  fields "$@" | git update-index --add --remove --replace -z --stdin
  tree=$(git write-tree)
  commit=$(git commit-tree --no-gpg-sign -m 'Uncommitted work' ${parent:+-p "$parent"} "$tree")
  # Git will not fetch from a repository that has no ref at all.
  echo "$commit" >"$store/HEAD"
  fields "$commit"
)

while read -r length; do
  IFS= read -r -N "$length" request
  eval "set -- $request"
  unset GIT_DIR GIT_WORK_TREE
  cd -P ~/"$2"
  "$1" "${@:3}"
  printf '\0'
done
