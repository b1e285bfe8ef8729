# Makes a manual page of what a program prints for --help.

function end_examples() {
    if (part ~ /^Example/)
        print ".EE"
    part = ""
}

NR == 1 {
    begin_page()
    section("Synopsis")
    print escaped(substr($0, length("Usage: ") + 1))
    section("Description")
    next
}

/^$/ {
    end_examples()
    after_break = 1
    next
}

/^(Commands|Options|Examples?):$/ {
    part = substr($0, 1, length($0) - 1)
    section(part)
    is_section_empty = 0
    if (part ~ /^Example/)
        print ".EX"
    next
}

part ~ /^Example/ {
    print escaped(substr($0, 3))
    next
}

part == "Commands" {
    command = $1
    sub(/^ *[^ ]+ */, "")
    item("`profctl-" command "`(1)", $0)
    next
}

part == "Options" && match($0, /^  (-., )?--[a-z-]+( [A-Z][^ ]*)?/) {
    option = substr($0, 3, RLENGTH - 2)
    $0 = substr($0, RLENGTH + 1)
    sub(/^ +/, "")
    item("`" option "`", $0)
    next
}

{
    sub(/^ +/, "")
    paragraph_line($0)
}

END {
    end_examples()
    end_page()
}
