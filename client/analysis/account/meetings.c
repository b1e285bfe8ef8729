/* Which exchanges of different ranks are the same one. Collectives go by their group and number, or
 * else as in `collective_waits`: by round, name and order, among ranks that have equally many. */
#include "client/analysis/account/exchanges.h"

struct meeting_key {
    enum {
        BY_NUMBER,
        BY_ORDER,
        BY_SIZE
    } way;
    int32_t group;
    int64_t number;
    int64_t round;
    int64_t name_id;
    int64_t alike;
};

static uint32_t meeting_of(struct exchanges *exchanges, struct meeting_key key)
{
    size_t count = exchanges->meeting_keys.count;
    int number = ARRAY_RESERVE(exchanges->meetings, exchanges->meeting_capacity, count + 1)
                     ? string_table_intern(&exchanges->meeting_keys,
                                           (struct text){(const char *)&key, sizeof key})
                     : -1;
    if (!books_check(exchanges->account, number >= 0))
        return 0;
    if ((size_t)number == count)
        exchanges->meetings[number] = (struct meeting){INT64_MAX};
    return (uint32_t)number;
}

uint32_t exchange_numbered_meeting(struct exchanges *exchanges, const struct exchange *exchange)
{
    return meeting_of(exchanges,
                      (struct meeting_key){BY_NUMBER, exchange->group, exchange->number});
}

struct namesakes {
    int64_t count;
    int64_t taken;
};

static struct namesakes *namesakes_of(struct hash_map *map, const struct exchange *exchange)
{
    return hash_map_put(map, MAP_KEY(exchange->round, exchange->name_id));
}

static bool goes_by_order(const struct exchange *exchange)
{
    return !exchange->is_message && exchange->number == COLLECTIVE_UNKNOWN;
}

static uint32_t find_meeting(struct exchanges *exchanges, const struct exchange *exchange,
                             struct hash_map *map)
{
    int64_t round = exchanges->ranks[exchange->rank].rounds[exchange->round].key;
    if (exchange->is_message)
        return meeting_of(exchanges, (struct meeting_key){BY_SIZE, 0, exchange->number, round});
    struct namesakes *namesakes = goes_by_order(exchange) ? namesakes_of(map, exchange) : NULL;
    if (!namesakes)
        return exchange_numbered_meeting(exchanges, exchange);
    return meeting_of(exchanges, (struct meeting_key){BY_ORDER, exchange->group, namesakes->taken++,
                                                      round, exchange->name_id, namesakes->count});
}

void exchanges_find_meetings(struct exchanges *exchanges, size_t first)
{
    CLEANUP(hash_map_free) struct hash_map map = HASH_MAP_OF(struct namesakes);
    for (size_t index = first; index < exchanges->count; index++) {
        if (!goes_by_order(&exchanges->items[index]))
            continue;
        struct namesakes *namesakes = namesakes_of(&map, &exchanges->items[index]);
        if (books_check(exchanges->account, namesakes))
            namesakes->count++;
    }
    for (size_t index = first; index < exchanges->count; index++) {
        struct exchange *exchange = &exchanges->items[index];
        exchange->meeting = find_meeting(exchanges, exchange, &map);
        if (exchanges->account->books->reader->sql.error)
            return;
        struct meeting *meeting = &exchanges->meetings[exchange->meeting];
        meeting->least = MIN(meeting->least, exchange->end - exchange->ts);
        meeting->count++;
    }
}
