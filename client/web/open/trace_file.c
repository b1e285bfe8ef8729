#include "client/web/open/trace_file.h"

#include "client/formats/export/export.h"
#include "client/profctl/cli/messages.h"
#include "common/temporary_file.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static int write_trace(struct view *view, int file)
{
    /* Committing an output closes it, so it gets a descriptor of its own. */
    AUTO_OUTPUT output = {.shown_path = "a temporary trace"};
    output.file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    output.is_open = output.file >= 0;
    if (!output.is_open)
        return SAY_FAILURE("cannot write a temporary trace: %m; raise `ulimit -n`");
    signal(SIGXFSZ, SIG_IGN);
    int status = export_view(view, EXPORT_CHROME, &output);
    if (output.error != 0)
        say_more("set TMPDIR to a folder with more room than %s, or try a shorter window",
                 temporary_folder());
    return status;
}

int trace_file_export(struct view *view, struct trace_file *trace)
{
    int file = temporary_file_open(temporary_folder());
    if (file < 0)
        return SAY_FAILURE("cannot write a temporary trace in %s: %m; set TMPDIR to a folder that "
                           "exists and is yours",
                           temporary_folder());
    int status = write_trace(view, file);
    if (status == 0)
        *trace = (struct trace_file){file, lseek(file, 0, SEEK_END)};
    else
        close(file);
    return status;
}
