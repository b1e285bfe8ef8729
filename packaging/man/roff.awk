# What the writers of manual pages share. They are given `page`, such as profd.conf.5, `summary`,
# `see`, a list of other pages, `release` and `date`.

# Backslashes are replaced by splitting, as awks disagree about them in gsub.
function escaped(text,    parts, count, at, result) {
    count = split(text, parts, /\\/)
    result = parts[1]
    for (at = 2; at <= count; at++)
        result = result "\\e" parts[at]
    gsub(/-/, "\\-", result)
    gsub(/'/, "\\(aq", result)
    gsub(/~/, "\\(ti", result)
    gsub(/…/, "\\[u2026]", result)
    return (result ~ /^\./ ? "\\&" : "") result
}

# What stands in `backticks` is bold, and never hyphenated.
function prose(text,    parts, count, at, result) {
    count = split(escaped(text), parts, /`/)
    result = parts[1]
    for (at = 2; at <= count; at++)
        result = result (at % 2 ? "\\fR" : "\\fB") parts[at]
    return result
}

function heading(request, title) {
    print request " " title
    after_break = 0
    is_section_empty = 1
}

function section(title) {
    heading(".SH", toupper(title))
}

function paragraph_line(text) {
    if (after_break && !is_section_empty)
        print ".PP"
    print prose(text)
    after_break = is_section_empty = 0
}

function item(term, text) {
    print ".TP\n" prose(term) "\n" prose(text)
    after_break = is_section_empty = 0
}

function name_of(file) {
    return escaped(substr(file, 1, length(file) - 2))
}

function number_of(file) {
    return substr(file, length(file))
}

function begin_page() {
    print ".TH " toupper(name_of(page)) " " number_of(page) " " date " \"profd " release "\""
    print ".nh\n.ad l"
    section("Name")
    print name_of(page) " \\- " escaped(summary)
}

function end_page(    pages, count, at) {
    section("See also")
    count = split(see, pages, " ")
    for (at = 1; at <= count; at++)
        print ".BR " name_of(pages[at]) " (" number_of(pages[at]) ")" (at < count ? "," : "")
}
