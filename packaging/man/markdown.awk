# Makes a manual page of a page of docs/. Tables become lists, since theirs are too wide to show.

function without_links(text,    link) {
    while (match(text, /\[[^][]+\]\([^)]*\)/)) {
        link = substr(text, RSTART + 1, RLENGTH - 1)
        text = substr(text, 1, RSTART - 1) substr(link, 1, index(link, "](") - 1) \
            substr(text, RSTART + RLENGTH)
    }
    return text
}

function table_row(    cells, count, at) {
    count = split(substr($0, 3, length($0) - 4), cells, / \| /)
    if (!is_in_table) {
        is_in_table = split(substr($0, 3, length($0) - 4), headings, / \| /)
        paragraph_line(headings[1] " / " headings[2] ":")
        return
    }
    item(cells[1], cells[2])
    for (at = 3; at <= count; at++)
        print ".br\n" prose(headings[at] ": " cells[at])
}

NR == 1 {
    begin_page()
    section("Description")
    next
}

/^```/ {
    is_in_code = !is_in_code
    print is_in_code ? (is_section_empty ? "" : ".PP\n") ".EX" : ".EE"
    is_section_empty = 0
    next
}

is_in_code {
    print escaped($0)
    next
}

{
    $0 = without_links($0)
    gsub(/\*\*/, "")
}

/^$/ {
    after_break = 1
    is_in_table = 0
    next
}

/^#+ / {
    sub(/^#+ /, "")
    section($0)
    next
}

/^\|/ {
    if ($0 !~ /^\|-/)
        table_row()
    next
}

/^- / {
    print ".IP \\(bu 2"
    after_break = 0
}

{
    sub(/^(- | +)/, "")
    paragraph_line($0)
}

END {
    end_page()
}
