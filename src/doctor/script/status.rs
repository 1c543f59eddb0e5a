//! Whether a command's failure is lost on its way out of a script. In doubt, it is not.

use super::shell::{End, Statement, only_mentions};

const CONDITIONS: [&str; 4] = ["if", "elif", "while", "until"];

pub fn is_dropped(script: &[Statement], start: usize) -> bool {
    let statement = &script[start];
    if CONDITIONS.iter().any(|keyword| statement.has_keyword(keyword)) {
        // What follows the `fi` may be the branch for a failure too.
        let last = (closing(script, start) + 1).min(script.len() - 1);
        return !(start + 1..=last).any(|at| may_fail(script, at));
    }
    // A loop's list only names what its body runs.
    if statement.program() == "for" || (statement.program() == "exec" && statement.end == End::Line)
    {
        return false;
    }
    let (mut at, mut is_strict) = (start, has_option(&script[..start], Some('e'), "errexit"));
    while let Some(next) = script.get(at + 1) {
        at = match script[at].end {
            End::Background => return true,
            End::Pipe if has_option(&script[..at], None, "pipefail") => end_of(script, at + 1),
            End::Pipe => return !script[at..].iter().any(|s| s.text.contains("PIPESTATUS")),
            End::And => {
                is_strict = false;
                end_of(script, at + 1)
            }
            End::Or if passes_on(next) => return false,
            End::Or => {
                return !(at + 1..=end_of_list(script, at + 1)).any(|at| may_fail(script, at));
            }
            _ if is_strict || passes_on(next) => return false,
            _ if next.text.contains("$?") => {
                return !(at + 1..script.len()).any(|at| may_fail(script, at));
            }
            End::Branch => closing(script, at),
            _ if next.has_keyword("else") || next.has_keyword("elif") => closing(script, at),
            // A function's status goes to its caller, and a loop may end with this turn.
            _ if next.is_closing && ends_function_or_loop(script, at + 1) => return false,
            _ if next.is_closing => at + 1,
            _ => return true,
        };
    }
    script[at].end == End::Background
}

/// A bare `exit` has the status of the command before.
fn passes_on(statement: &Statement) -> bool {
    let is_bare = matches!(statement.words()[..], ["exit" | "return"]);
    is_bare && !statement.has_keyword("else")
}

/// Whether it could make the script fail. An unknown command may be a function such as `die`.
fn may_fail(script: &[Statement], at: usize) -> bool {
    let ends_by_variable = |later: &Statement| {
        ["exit", "return", "[", "[[", "test"].contains(&later.program()) && later.text.contains('$')
    };
    match script[at].words()[..] {
        ["exit" | "return"] => at > 0 && script[at - 1].end == End::Or,
        ["exit" | "return", status, ..] => status != "0",
        ["[" | "[[" | "test", ..] => at + 1 == script.len(),
        [] | ["true" | ":", ..] => false,
        [word, ..] if word.contains('=') => script[at + 1..].iter().any(ends_by_variable),
        [program, ..] => !only_mentions(program),
    }
}

/// Whether the last `set` to name the option, or else the `#!` line, turned it on.
fn has_option(before: &[Statement], letter: Option<char>, name: &str) -> bool {
    let mut is_on = false;
    for statement in before.iter().filter(|statement| statement.program() == "set") {
        for pair in statement.words().windows(2) {
            if pair[1] == name {
                is_on = pair[0].starts_with('-');
            } else if pair[1].starts_with(['-', '+']) && letter.is_some_and(|c| pair[1].contains(c))
            {
                is_on = pair[1].starts_with('-');
            }
        }
    }
    is_on
}

/// The `fi`, `}` or the like of the block that this statement is in.
fn closing(script: &[Statement], at: usize) -> usize {
    let is_outside = |later: &usize| script[*later].depth < script[at].depth;
    (at + 1..script.len()).find(is_outside).unwrap_or(script.len() - 1)
}

/// The last statement of the command that starts here, which may be a block.
fn end_of(script: &[Statement], at: usize) -> usize {
    if script[at].depth > script[at - 1].depth { closing(script, at) } else { at }
}

/// The same, with all that `&&`, `||` and `|` join to it.
fn end_of_list(script: &[Statement], start: usize) -> usize {
    let mut at = end_of(script, start);
    while at + 1 < script.len() && matches!(script[at].end, End::And | End::Or | End::Pipe) {
        at = end_of(script, at + 1);
    }
    at
}

fn ends_function_or_loop(script: &[Statement], at: usize) -> bool {
    let inside = script[..at].iter().rev().take_while(|inner| inner.depth > script[at].depth);
    script[at].has_keyword("done") || inside.last().is_some_and(|first| first.has_keyword("()"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::shell::statements;
    use super::*;
    use crate::arbitrary;

    #[test]
    fn it_agrees_with_the_shell() {
        for script in [
            "G",
            "G\necho export A=1",
            "G\nexit 0",
            "G; exit",
            "G; exit $?",
            "G\nrc=$?\necho\nexit $rc",
            "G\necho $?",
            "G\nif [ $? -ne 0 ]; then exit 1; fi\necho",
            "G || exit\necho",
            "G ||\n  exit 1\necho",
            "G || true",
            "G || exit 0",
            "G || echo 'no; exit 1'",
            "G || { echo; exit; }",
            "G || rc=1\necho\nexit ${rc:-0}",
            "G || rc=1\necho",
            "G || (echo; exit 1)",
            "out=$(G 2>&1) || { echo x || true; exit 1; }\necho",
            "die() { exit 1; }\nG || die\necho",
            "G && echo",
            "G && echo\necho",
            "G && { echo; echo; } || exit 1\necho",
            "G &>/dev/null",
            "G &",
            "G | cat",
            "set -o pipefail\nG | cat",
            "G | cat\nexit ${PIPESTATUS[0]}",
            "set -eu\nG\necho",
            "set -e\nset +e\nG\necho",
            "set -e\nG && echo\necho",
            "exec G\necho",
            "if G; then echo; fi",
            "if ! G; then echo; exit 1; fi\necho",
            "if G; then exit 0; fi\nexit 1",
            "if true; then G; else echo; fi",
            "if true; then\n  G\nfi\nexit 0",
            "case a in\n  a) G ;;\n  *) echo ;;\nesac",
            "case a in\n  a) G ;;\nesac\necho",
            "{ G; } >/dev/null\necho",
            "main() {\n  G\n}\nmain",
            "main() {\n  G\n  echo\n}\nmain",
        ] {
            let mut shell = Command::new("bash");
            let ran = shell.args(["-c", &script.replace('G', "false")]).output().unwrap();
            let statements = statements(script);
            let at = statements.iter().position(|statement| statement.text.contains('G'));
            let expected = ran.status.success();
            assert_eq!(is_dropped(&statements, at.unwrap()), expected, "{script}");
        }
    }

    #[test]
    fn in_any_script_a_last_plain_command_keeps_its_status() {
        let pieces =
            ["if ", "fi", "{ ", "}", ";", ";;", "\n", "||", "&&", "|", "&", "a ", "(", ")"];
        for text in arbitrary::texts(&pieces, 12) {
            let script = statements(&format!("{text}\nG"));
            let dropped: Vec<bool> = (0..script.len()).map(|at| is_dropped(&script, at)).collect();
            assert!(dropped.last() == Some(&false) || text.contains("if"), "{text:?}");
        }
    }
}
