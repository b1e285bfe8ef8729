#include "client/web/open/request.h"

#include <strings.h>

bool request_is_complete(struct text received)
{
    return memmem(received.data, received.size, "\r\n\r\n", 4) != NULL;
}

/* NULL if no whole line is left. */
static char *take_line(char **rest)
{
    char *line = *rest;
    char *end = strstr(line, "\r\n");
    if (!end)
        return NULL;
    *end = '\0';
    *rest = end + 2;
    return line;
}

static bool parse_first_line(char *line, struct request *request)
{
    request->method = strsep(&line, " ");
    char *target = strsep(&line, " ");
    request->path = strsep(&target, "?");
    return line && (strcmp(line, "HTTP/1.1") == 0 || strcmp(line, "HTTP/1.0") == 0);
}

static bool set_once(const char **field, char *value)
{
    if (*field)
        return false;
    value += strspn(value, " \t");
    *field = strsep(&value, " \t");
    return !value || value[strspn(value, " \t")] == '\0';
}

static bool parse_header(char *line, struct request *request)
{
    const char *name = strsep(&line, ":");
    if (!line)
        return false;
    if (strcasecmp(name, "Host") == 0)
        return set_once(&request->host, line);
    if (strcasecmp(name, "Origin") == 0)
        return set_once(&request->origin, line);
    return true;
}

bool request_parse(char *head, struct request *request)
{
    *request = (struct request){0};
    char *line = take_line(&head);
    if (!line || !parse_first_line(line, request))
        return false;
    while ((line = take_line(&head)) && line[0]) {
        if (!parse_header(line, request))
            return false;
    }
    return line != NULL;
}
