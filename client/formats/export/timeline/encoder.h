/* What the timeline asks of a file format. Times are nanoseconds since 1970. */
#pragma once

#include "client/formats/export/timeline/plain_spans.h"
#include "client/formats/files/export_format.h"

/* The value of an argument that profd adds. */
struct value {
    enum {
        VALUE_TRUE,
        VALUE_INTEGER,
        VALUE_TIME,
        VALUE_DURATION,
        VALUE_REAL,
        VALUE_TEXT,
    } type;
    union {
        int64_t integer;
        double real;
        struct text text;
    };
};

struct sample {
    int32_t pid;
    int64_t name_id;
    bool shares_name; /* with a counter of another category */
    int64_t ts;
    double value;
};

/* A stretch of time that may end on another track than it starts on. */
struct passage {
    struct track start_track;
    struct track end_track;
    int64_t start;
    int64_t end;
    int64_t serial; /* unique among those of its kind */
};

/* Each format's state begins with this. A name's `json` may be empty. */
struct encoder {
    struct output *output;
    int64_t from; /* the start of the window */
    int64_t base; /* what times count from in JSON */
};

struct encoding {
    size_t state_size;

    /* Whether a slice is already over at its last nanosecond, for a flow that is to bind to it. */
    bool excludes_slice_ends;

    /* `rank` and `summary` are JSON objects. The first may be empty, and lasts until the finish,
     * which also frees. */
    void (*start)(struct encoder *encoder, struct text rank);
    void (*finish)(struct encoder *encoder, struct text summary);

    /* Comes before the track's first event, and a process's before its threads'. */
    void (*name_track)(struct encoder *encoder, struct track track, struct text name);

    /* The same for the track of a flame chart, which belongs beside that of its thread. */
    void (*name_chart)(struct encoder *encoder, struct track chart, struct track thread,
                       struct text name);

    void (*write_sample)(struct encoder *encoder, const struct name *name,
                         const struct sample *sample);

    /* The slices of a track come in order of their start, and nest. */
    void (*begin_slice)(struct encoder *encoder, struct track track, const struct name *name,
                        int64_t start, int64_t end);
    void (*begin_instant)(struct encoder *encoder, struct track track, const struct name *name,
                          int64_t ts);

    /* Its name must last until its end. */
    void (*begin_async)(struct encoder *encoder, const struct name *name,
                        const struct passage *passage, uint64_t id);

    /* It comes after the slices that it joins. */
    void (*begin_flow)(struct encoder *encoder, const struct name *name,
                       const struct passage *passage);

    /* May be NULL. Takes and writes spans until the run ends or the output has a block. */
    void (*write_plain_spans)(struct encoder *encoder, struct plain_spans *run);

    /* After each of the four that begin: any arguments, and then the end. */
    void (*add_value)(struct encoder *encoder, struct text key, const struct value *value);
    void (*add_arguments)(struct encoder *encoder, const struct event_list *list,
                          const struct event *event);
    void (*end_event)(struct encoder *encoder);
};

/* Walks the job's selection, and feeds the encoding. It is all that a trace format's writer does.
 */
int timeline_write(const struct export_job *job, const struct encoding *encoding);

/* The `base` that a trace of the selection would have. */
int64_t timeline_find_base(struct reader *reader, const struct selection *selection);

/* Appends the text, and then the time as JSON has it. */
void append_microseconds(struct buffer *json, const char *before, int64_t nanoseconds);
