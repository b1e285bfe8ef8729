/* Looking through each process's libraries. What is wrong goes into the table
 * doctor_library_problems. */
#pragma once

#include "client/analysis/doctor/libraries/library_file.h"
#include "client/analysis/doctor/rule.h"

/* A file that a library brings for one of its needs. */
struct bundled {
    int soname; /* in the scan's names */
    char *path;
    struct library_file file;
};

/* One build at one path. */
struct library {
    char *path;
    char *build_id;
    int64_t size;
    int family; /* in the scan's names: what its other versions are called too */
    bool is_openmp;
    bool is_private; /* a module of Python's, or a copy that a wheel has renamed for itself */

    /* The rest is from the disk, and is read only for a process of this host. */
    bool was_looked_for;
    bool is_on_disk; /* as it was loaded */
    int soname;
    struct library_file file;
    struct bundled *bundled;
    size_t bundled_count;
    size_t bundled_capacity;
};

struct loaded_library {
    struct library *library;
    int64_t address;
    int64_t ts;
    bool has_relative; /* the process has another of its family */
};

struct library_scan {
    struct doctor *doctor;
    struct string_table names;
    struct string_table keys; /* of `libraries`, in their order */
    struct library **libraries;
    size_t library_capacity;
    struct hash_map references; /* by job and family */

    /* The process at hand. */
    int64_t process_id;
    struct loaded_library *loaded;
    size_t loaded_count;
    size_t loaded_capacity;
};

struct library_problem {
    const char *problem;
    struct text cause; /* those that share it are one finding */
    const struct loaded_library *loaded;
    const char *other_path;
    const char *other_build_id;
    const char *needed_by;
    int64_t other_process_id;
};

void library_scan_run(struct doctor *doctor);
void library_scan_note(struct library_scan *scan, struct library_problem problem);
int library_scan_name(struct library_scan *scan, struct text name);

/* library_disk.c: for the process at hand, if this host's disk is the one that it saw. */
void library_scan_disk(struct library_scan *scan, const char *host, struct time_range life);
