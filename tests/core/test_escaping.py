from phenosift.core.escaping import escape_control_characters, escape_formula


def test_formulas_and_control_characters_are_escaped():
    assert [escape_formula(text) for text in ("=1+1", " @a", "-x", "+A1", "ER-", "-", "-1.5")] == [
        *("'=1+1", "' @a", "'-x", "'+A1"),
        *("ER-", "-", "-1.5"),
    ]
    assert escape_control_characters("é\x1b[2J\n") == "é\\x1b[2J\\n"
