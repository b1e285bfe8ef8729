#include "daemon/loop/dispatch.h"

#include "daemon/loop/operation.h"
#include "daemon/loop/saves.h"

/* Field 2 of ToDaemon, as a length-delimited value. */
enum {
    BATCH_TAG = 2 << 3 | 2
};

static bool agree_on_version(struct connection *connection, const Profd__Hello *hello)
{
    uint32_t version = MIN(hello->newest_version, PROTOCOL_NEWEST_VERSION);
    if (version < MAX(hello->oldest_version, PROTOCOL_OLDEST_VERSION)) {
        bool is_daemon_older = hello->oldest_version > PROTOCOL_NEWEST_VERSION;
        connection_refuse(connection,
                          "%.500s is version %.40s and speaks protocol %u to %u, but the daemon is "
                          "version " PROFD_RELEASE " and speaks %d to %d; upgrade the %s",
                          hello->library_path[0] ? hello->library_path : "the client",
                          hello->release, hello->oldest_version, hello->newest_version,
                          PROTOCOL_OLDEST_VERSION, PROTOCOL_NEWEST_VERSION,
                          is_daemon_older ? "daemon" : "client");
        return false;
    }
    Profd__Welcome welcome = PROFD__WELCOME__INIT;
    welcome.version = version;
    welcome.release = PROFD_RELEASE;
    CONNECTION_SEND(connection, WELCOME, .welcome = &welcome);
    return !connection->is_closed;
}

static void greet(struct connection *connection, const Profd__Hello *hello,
                  struct message_arena *memory)
{
    if (!agree_on_version(connection, hello))
        return;
    connection->role = hello->stream ? ROLE_PRODUCER : ROLE_CONTROLLER;
    if (hello->stream)
        streams_greet(connection, hello->stream, memory);
}

void dispatch_frame(struct connection *connection, struct text body)
{
    /* Batches are unpacked by the store, off the loop. */
    if (connection->stream && body.size > 0 && body.data[0] == BATCH_TAG) {
        store_link_add_batch(&connection->daemon->store_link, connection->stream, body);
        return;
    }
    CLEANUP(message_arena_free) struct message_arena memory = {0};
    const Profd__ToDaemon *message = frame_unpack(&memory, &profd__to_daemon__descriptor, body);
    if (!message && memory.is_out_of_memory) {
        /* A refusal would make a producer stop recording. This way it connects again. */
        connection_close(connection);
        return;
    }
    if (!message) {
        connection_refuse(connection, "it sent something that is not a profd message");
        return;
    }
    Profd__ToDaemon__MessageCase kind = message->message_case;
    if (connection->role == ROLE_UNKNOWN && kind == PROFD__TO_DAEMON__MESSAGE_HELLO)
        greet(connection, message->hello, &memory);
    else if (connection->stream && kind == PROFD__TO_DAEMON__MESSAGE_FLUSHED)
        stream_flushed(connection->stream, message->flushed->token);
    else if (connection->stream && kind == PROFD__TO_DAEMON__MESSAGE_GOODBYE)
        stream_said_goodbye(connection->stream, message->goodbye);
    else if (connection->role == ROLE_CONTROLLER && kind == PROFD__TO_DAEMON__MESSAGE_REQUEST &&
             !connection->operation && !save_is_busy(connection->save))
        dispatch_request(connection, message->request);
    else
        connection_refuse(connection, "it sent a message that is unknown or out of turn");
}

void dispatch_closed(struct connection *connection)
{
    if (connection->stream)
        stream_disconnected(connection->stream);
    if (connection->operation)
        operation_lose_requester(connection->operation);
    if (connection->save)
        save_lose_requester(connection->save);
}
