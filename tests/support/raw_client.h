/* Speaking the socket protocol to the test's daemon without libprofd. */
#pragma once

#include "proto/wire/frame.h"

int connect_to_daemon(void);
void send_message(int link, const ProtobufCMessage *message);

/* Skips messages of other kinds. */
const Profd__FromDaemon *await(int link, Profd__FromDaemon__MessageCase kind);
const char *await_refusal(int link);

/* Connects as a producer named "foreign", always with the same stream id. */
int say_hello(uint32_t oldest_version, uint32_t newest_version);

/* The same, as one that keeps its batches in a region. */
int say_hello_like_libprofd(void);

/* One span of 1,000 ns, named by index `name`. Only 0 is a name that the batch has. */
void send_batch(int link, uint64_t sequence, uint32_t name);
void say_goodbye(int link);
