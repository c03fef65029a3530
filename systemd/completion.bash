# shellcheck shell=bash
# Commands and options come from the program's own help, so they cannot fall behind it.
_ebbkeep() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} word command='' commands words
  commands=$("$1" --help 2>/dev/null | sed -n '/ommands:$/,/^$/s/^  \([a-z][a-z]*\) .*/\1/p')
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -z $command ]] && grep -qxF -e "$word" <<<"$commands"; then command=$word; fi
  done

  COMPREPLY=()
  if [[ $previous =~ ^(-c|--config)$ || ($command == write && $current != -* && $previous != write) ]]; then
    compopt -o default 2>/dev/null
    return 0
  elif [[ $previous =~ ^--(url|table|view|from|to|segmentby|for|reason|since|into|database)$ ]]; then
    return 0
  elif [[ (-z $command || $previous == help) && $current != -* ]]; then
    words=$commands
  else
    words=$({ "$1" --help && "$1" ${command:+"$command"} --help; } 2>/dev/null | grep -E '^ +-' |
      grep -oE -e '--[a-z][a-z-]*' | sort -u)
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -F _ebbkeep ebbkeep
