"""Scripts that complete the registered flags in a shell."""

import re
import shlex
from collections.abc import Sequence

from lar.flags.registry import Declaration
from lar.flags.values import Choice


def bash_script(flags: Sequence[Declaration]) -> list[str]:
    """Return the lines of the script for bash. Where it offers nothing, bash completes file names."""
    names = shlex.quote(" ".join(f"--{flag.name}" for flag in flags))
    cases = [
        f"        --{flag.name}) words={shlex.quote(' '.join(words))} ;;"
        for flag in flags
        if (words := _choices(flag))
    ]
    return [
        "_lar() {",
        "    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD-1]} words=",
        "    if [[ $word == = ]]; then word=; fi",
        "    if [[ $flag == = ]]; then flag=${COMP_WORDS[COMP_CWORD-2]}; fi",
        "    case $flag in",
        *cases,
        "    esac",
        f"    if [[ $word == -* ]]; then words={names}; fi",
        '    COMPREPLY=($(compgen -W "$words" -- "$word"))',
        "}",
        "complete -o default -F _lar lar",
    ]


def zsh_script(flags: Sequence[Declaration]) -> list[str]:
    """Return the lines of the script for zsh. It works both sourced and as a file `_lar` in the fpath."""
    return [
        "#compdef lar",
        "_lar() {",
        "    _arguments \\",
        *(f"        {shlex.quote(_zsh_spec(flag))} \\" for flag in flags),
        "        '1:model:_files'",
        "}",
        'if [[ $funcstack[1] == _lar ]]; then _lar "$@"; else compdef _lar lar; fi',
    ]


def _zsh_spec(flag: Declaration) -> str:
    def escaped(words: str) -> str:
        return re.sub(r"([][:\\$`])", r"\\\1", " ".join(words.split()))

    name = f"*--{flag.name}" if flag.repeat else f"--{flag.name}"
    if not flag.metavar:
        return f"{name}[{escaped(flag.help)}]"
    action = f"({' '.join(words)})" if (words := _choices(flag)) else "_files"
    return f"{name}=[{escaped(flag.help)}]:{escaped(flag.metavar)}:{action}"


def _choices(flag: Declaration) -> list[str]:
    """Return the flag's choices that are plain words, as both shells would expand any others."""
    words = flag.parse.words if isinstance(flag.parse, Choice) else ()
    return [word for word in words if re.fullmatch(r"[\w.+-]+", word)]
