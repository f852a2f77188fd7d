#!/bin/bash
# Tells the guest, and the agents in it, what it is. In a new VM it starts one program, mkdir.
set -eu
printf %s '{{ text }}' >/var/lib/bothy/user/info.txt
printf %s '{{ json }}' >/var/lib/bothy/user/info.json
printf %s '{{ status }}' >/var/lib/bothy/user/status.txt

begin='<!-- bothy: begin; it rewrites this block -->'
end='<!-- bothy: end -->'
block=$begin$'\n''{{ briefing }}'$end
[[ -d ~/.claude && -d ~/.codex ]] || mkdir -p ~/.claude ~/.codex
for file in ~/.claude/CLAUDE.md ~/.codex/AGENTS.md; do
  own=
  [ ! -e "$file" ] || IFS= read -r -d '' own <"$file" || true
  if [[ $own == *"$begin"*"$end"* ]]; then
    # From the last beginning: one whose end the user has deleted is followed by their own text.
    before=${own%"$begin"*"$end"*}
    rest=${own:${#before}}
    new=$before$block${rest#*"$end"}
  else
    new=$own${own:+$'\n'}$block$'\n'
  fi
  [ "$new" = "$own" ] || printf %s "$new" >"$file"
done
[ -e ~/.claude/settings.json ] || echo '{{ settings }}' >~/.claude/settings.json
