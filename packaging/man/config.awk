# Makes a manual page of the default configuration, in which a comment comes before its settings.

function end_comment(    count, lines, at) {
    count = split(comment, lines, "\n")
    for (at = 1; at < count; at++) {
        if (lines[at] == "")
            after_break = 1
        else
            paragraph_line(lines[at])
    }
    comment = ""
    after_break = 1
}

NR == 1 {
    begin_page()
    section("Description")
}

/^\[/ {
    heading(".SS", $0)
}

/^#( |$)/ {
    comment = comment substr($0, 3) "\n"
}

/^#[a-z]/ {
    settings = settings (settings == "" ? "" : ", ") "`" substr($0, 2) "`"
}

function end_block() {
    if (settings != "") {
        print ".TP\n" prose(settings)
        after_break = 0
    }
    settings = ""
    end_comment()
}

/^$/ {
    end_block()
}

END {
    end_block()
    end_page()
}
