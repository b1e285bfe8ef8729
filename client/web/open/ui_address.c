#include "client/web/open/browser.h"

#include <regex.h>

#define PUBLIC_UI "https://ui.perfetto.dev"

/* Any other scheme, such as javascript:, would run with the rights of the page that frames it. */
static bool is_web_address(const char *address)
{
    static const char form[] = "^https?://([[:alnum:]._-]+|\\[[[:xdigit:]:.]+\\])(:([0-9]+))?"
                               "([/?#][[:graph:]]*)?$";
    enum {
        PORT_PART = 3
    };
    regex_t pattern;
    if (regcomp(&pattern, form, REG_EXTENDED | REG_ICASE) != 0)
        return false;
    regmatch_t parts[PORT_PART + 1];
    bool matches = regexec(&pattern, address, COUNT_OF(parts), parts, 0) == 0;
    regfree(&pattern);
    if (!matches || parts[PORT_PART].rm_so < 0)
        return matches;
    return strtol(address + parts[PORT_PART].rm_so, NULL, 10) <= UINT16_MAX;
}

int ui_address_choose(const char *typed, const char **address, struct notices *notices)
{
    const char *chosen = typed ? typed : getenv("PROFD_UI");
    if (!chosen || !chosen[0])
        chosen = PUBLIC_UI;
    if (!is_web_address(chosen))
        return FAIL_WITH_NOTICE(notices, -EINVAL,
                                "%s '%s' is not a web address; give one such as " PUBLIC_UI
                                " or http://localhost:10000, with no user name or spaces",
                                typed ? "--ui" : "PROFD_UI", chosen);
    *address = chosen;
    return 0;
}
