# An agent that takes the first outcome that its prompt offers. As the coder it also commits.
# As the reviewer it has findings once, so that the path includes a round of fixes.
set -e
guard=$(sed -n 's/^- {"guard": "\([A-Za-z]*\)".*/\1/p' | head -n 1)
if [ "$1" = coder ] && [ "$guard" != proposed ]; then
  echo work >> work.txt
  git add work.txt
  git -c user.name=coder -c user.email=coder@example.invalid commit -q -m Work
elif [ "$guard" = hasFindings ]; then
  [ ! -e .git/reviewed ] || guard=noFindings
  touch .git/reviewed
fi
printf 'Done.\nFSM-RESULT: {"guard": "%s"}\n' "$guard"
