"""A secret in a script is data. In these cases @ stands for the reference."""

import pytest

from steadybeat.executors import builtin
from steadybeat.executors.builtin import Command
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.loading import register_executors
from tests.support.bodies_in_process import execute

VALUE = """a  b'; touch ran; '"; touch ran; " $(touch ran) `touch ran` * \\n %s {0} pä€\nEOF\ntouch ran\n'''\"\"\"\\"""


def save(settings):
    register_executors([builtin])
    parse_job({"name": "job", "executor": "command", "schedule": "manual", "settings": settings})


def with_reference(value):
    if isinstance(value, dict):
        return {key: with_reference(item) for key, item in value.items()}
    return list(map(with_reference, value)) if isinstance(value, list) else value.replace("@", "${secret:X}")


@pytest.fixture
def written(tmp_path, monkeypatch):
    """What a command wrote to the file "out", with @ for the secret's value."""

    def written(**settings):
        monkeypatch.setenv("STEADYBEAT_SECRET_X", VALUE)
        settings = with_reference(settings) | {"cwd": str(tmp_path)}
        save(settings)
        outcome = execute(Command, settings)
        assert outcome.status == "succeeded", outcome.error
        assert [path.name for path in tmp_path.iterdir()] == ["out"]
        return (tmp_path / "out").read_text().replace(VALUE, "@")

    return written


SHELL = [
    ("printf '[%s]' @ x@y", "[@][x@y]"),
    ("""printf '[%s]' "it's @" 'say "@"' "\\"@" \\'@""", """[it's @][say "@"]["@]['@]"""),
    ("""printf '[%s]' "$(printf %s @ '@' "@")" "`printf %s @`" """, "[@@@][@]"),
    ("""printf '[%s]' ${NONE:-@} "${NONE:-@}" "${NONE:-'@'}" "\\@" "$@" """, "[@][@]['@'][\\@][$@]"),
    ('# it\'s @\nA=@; export B=@; printf \'[%s]\' "$A" "$B" a#@', "[@][@][a#@]"),
    ("cat <<EOF\n'@' \"@\" $((1 + 1)) $(printf %s @)\nEOF\nprintf %s @", "'@' \"@\" 2 @\n@"),
    ("cat <<'EOF'\n@ $HOME `id` \\@ \\\nEOF", "@ $HOME `id` \\@ \\\n"),
    ("cat <<-A; cat <<B\n\tit's\n\tA\n@\nB", "it's\n@\n"),
    ("""printf %s "$(case @ in x) ;; @) printf %s @;; esac)" """, "@"),
    ("if [ @ = '@' ]; then for a in @; do printf %s \"$a\"; done; fi", "@"),
    ("""sh -c 'printf %s "$1"' sh @ 2>&1 | cat""", "@"),
    ("true @ | sh; printf %s @ | python3 -mthis >/dev/null", ""),
    ("printf %s @ | python3 -c 'print(open(0).read())'", "@\n"),
]


@pytest.mark.parametrize("first_line", ["", "#!/usr/bin/env bash\n"], ids=["sh", "bash"])
@pytest.mark.parametrize(("script", "expected"), SHELL)
def test_a_shell_script_gets_the_exact_value(first_line, script, expected, written):
    assert written(shell=f"{first_line}exec >out\n{script}\n") == expected


def test_bash_only_syntax_gets_the_exact_value(written):
    script = (
        """#!/bin/bash\nexec >out\na=(@ $'\\t@\\'')\n[[ -n x && @ == "$a" ]] && cat - <(printf %s "${a[1]}") <<< @"""
    )
    assert written(shell=script) == "@\n\t@'"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("""'é' + "@" + '@' + '''@\n''' + r'\\@'""", "é@@@\n\\@"),
        ("f'{1 + 1}@{3}@' 'x' # @\n", "2@3@x"),
        ("b'@'.decode()", "@"),
        ("'@ %s' % '@'", "@ @"),
        ("'@ {}'.format('@')", "@ @"),
    ],
)
def test_a_python_script_gets_the_exact_value(expression, expected, written):
    assert written(python=f"'''Uses @.'''\nopen('out', 'w').write({expression})") == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"args": ["sh", "-c", "printf %s '@' >out"]},
        {"args": ["timeout", "60", "/bin/bash", "-eo", "pipefail", "-c", 'printf %s "@" >out']},
        {"args": ["sh", "-c", 'printf %s "$1" >out', "sh", "@"]},
        {"args": ["python3", "-uc", "open('out', 'w').write('@')"]},
        {"shell": "#!/usr/bin/env python3\nopen('out', 'w').write('@')"},
        {"shell": 'printf %s "$1" >out', "args": ["@"]},
    ],
)
def test_scripts_in_arguments_and_with_a_shebang_get_the_exact_value(settings, written):
    assert written(**settings) == "@"


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"shell": script}
            for script in [
                "@",
                "true && A=1 '@' x",
                'eval "echo @"',
                "trap 'echo @' EXIT",
                "echo $((@ + 1))",
                "((@))",
                "echo ${PATH:@}",
                "a[@]=1",
                "[[ @ -eq 1 ]]",
                "declare -i a=@",
                "sh -c 'echo @'",
                "echo $(env -i python3 -c 'print(\"@\")')",
                "echo 'echo @' | sh",
                "{ echo 'echo @'; } | sh",
                "(echo 'echo @') | sh",
                '${SHELL} -c "echo @"',
                "timeout 5 @",
                "python3 - <<'EOF'\nprint('@')\nEOF",
                "cat <<EOF | bash\necho @\nEOF",
                "sed 's/a/@/' /dev/null",
                "awk 'BEGIN { print \"@\" }'",
                "#!/usr/bin/perl\nprint '@'",
                "#!/bin/sh @\n",
            ]
        ),
        {"python": "port = @"},
        {"python": "print(f\"{len('@')}\")"},
        {"python": "exec('a = \"@\"')"},
        {"python": "import subprocess; subprocess.run('echo @', shell=True)"},
        {"python": "import subprocess; subprocess.run(['sh', '-c', 'echo @'])"},
        {"args": ["perl", "-e", "print '@'"]},
        {"args": ["env", "-i", "sh", "-c", "echo @"]},
        {"args": ["python3", "-cprint('@')"]},
    ],
    ids=str,
)
def test_a_value_that_would_be_code_is_refused_on_saving_and_in_a_stored_job(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_X", "$(touch ran)")
    settings = with_reference(settings) | {"cwd": str(tmp_path)}
    advice = 'write env: {X: "${secret:X}"}'
    with pytest.raises(InvalidJobError) as refusal:
        save(settings)
    assert advice in str(refusal.value)
    assert advice in execute(Command, settings).reason
    assert not list(tmp_path.iterdir())
