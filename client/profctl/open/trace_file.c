#include "client/profctl/open/trace_file.h"

#include "client/profctl/export/export.h"
#include "client/profctl/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && folder[0] ? folder : "/tmp";
}

/* A trace may be large, so memory serves only where the file system has no nameless files. */
static int create_nameless_file(const char *folder)
{
    int file = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 && (errno == EOPNOTSUPP || errno == EISDIR))
        return memfd_create("trace", MFD_CLOEXEC);
    return file;
}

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
    int file = create_nameless_file(temporary_folder());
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
