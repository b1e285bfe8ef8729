#include "common/hash_map.h"
#include "common/json.h"
#include "common/string_table.h"
#include "common/utf8.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>

Test(hash_map, agrees_with_an_array_through_puts_and_removes)
{
    enum {
        KEYS = 500
    };
    int expected[KEYS] = {0};
    CLEANUP(hash_map_free) struct hash_map map = HASH_MAP_OF(int);
    unsigned seed = 1;
    for (int turn = 1; turn < 100000; turn++) {
        int key = rand_r(&seed) % KEYS;
        int *found = hash_map_get(&map, MAP_KEY(key / 7, key % 7));
        if ((found ? *found : 0) != expected[key])
            cr_assert_fail("key %d at turn %d", key, turn);
        expected[key] = rand_r(&seed) % 3 ? turn : 0;
        if (expected[key])
            *(int *)hash_map_put(&map, MAP_KEY(key / 7, key % 7)) = turn;
        else
            hash_map_remove(&map, MAP_KEY(key / 7, key % 7));
    }
    size_t walked = 0;
    struct map_key key;
    for (size_t position = 0; hash_map_next(&map, &position, &key); walked++)
        cr_assert_neq(expected[key.first * 7 + key.second], 0);
    cr_assert_eq(walked, map.count);
}

Test(recent_map, keeps_the_latest_and_stays_bounded)
{
    CLEANUP(recent_map_free) struct recent_map map = RECENT_MAP_OF(int, 10);
    for (int key = 0; key < 95; key++)
        *(int *)recent_map_put(&map, MAP_KEY(key, 0)) = key;
    cr_assert_eq(*(int *)recent_map_get(&map, MAP_KEY(85, 0)), 85);
    cr_assert_null(recent_map_get(&map, MAP_KEY(74, 0)));
}

Test(string_table, gives_equal_strings_one_index_also_after_clearing)
{
    CLEANUP(string_table_free) struct string_table table = {0};
    for (int round = 0; round < 2; round++) {
        for (int index = 0; index < 2000; index++) {
            char text[16];
            snprintf(text, sizeof text, "%d", (index + round * 500) % 1000);
            cr_assert_eq(string_table_intern(&table, text_of(text)), index % 1000);
            cr_assert(text_equal(string_table_get(&table, (size_t)index % 1000), text_of(text)));
        }
        string_table_clear(&table);
    }
}

Test(utf8, refuses_overlong_surrogate_and_cut_characters)
{
    static const char *const bad[] = {"\x80",
                                      "\xc0\xaf",
                                      "\xe0\x9f\xbf",
                                      "\xed\xa0\x80",
                                      "\xf4\x90\x80\x80",
                                      "\xf0\x9f\x94",
                                      "\xf8\x88\x80\x80\x80"};
    for (size_t index = 0; index < COUNT_OF(bad); index++)
        cr_assert_not(utf8_is_valid(text_of(bad[index])), "%zu", index);
    cr_assert(utf8_is_valid(text_of("a\xc2\x80\xed\x9f\xbf\xf4\x8f\xbf\xbf")));
}

Test(utf8, cuts_at_a_character_and_marks_it)
{
    char output[32] = "";
    utf8_copy_cut(output, utf8_cut_string("a\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9", 12));
    cr_assert_str_eq(output, "a\u00e9\u2026[cut]");
    cr_assert_eq(utf8_cut_string("exactly12345", 12).kept.size, 12);
}

Test(utf8, shows_what_a_terminal_would_obey)
{
    AUTO_BUFFER shown = {0};
    utf8_append_printable(&shown, text_of("\x1b[2J\r\xc2\x9b\xe2\x80\xa8\xff\u00e9"));
    cr_assert_str_eq(buffer_string(&shown), "\\x1b[2J\\x0d\\u009b\\u2028\\xff\u00e9");
}

Test(json, integers_of_every_length_match_printf)
{
    for (uint64_t power = 1; power <= (uint64_t)1e18; power *= 10) {
        const int64_t values[] = {(int64_t)power - 1, (int64_t)power, -(int64_t)power - 1,
                                  1234567890123456789 / (int64_t)power};
        for (size_t index = 0; index < COUNT_OF(values); index++) {
            AUTO_BUFFER own = {0};
            AUTO_BUFFER expected = {0};
            json_append_integer(&own, values[index]);
            buffer_printf(&expected, "%" PRId64, values[index]);
            cr_assert_str_eq(buffer_string(&own), buffer_string(&expected));
        }
    }
}

Test(json, doubles_are_short_and_stay_doubles)
{
    AUTO_BUFFER json = {0};
    const double values[] = {0.1, 3, -0.0, 1e300, 0.1 + 0.2};
    for (size_t index = 0; index < COUNT_OF(values); index++) {
        json_append_double(&json, values[index]);
        buffer_append_byte(&json, ' ');
    }
    cr_assert_str_eq(buffer_string(&json), "0.1 3.0 -0.0 1e+300 0.30000000000000004 ");
}

Test(common, doubles_with_few_decimals_are_written_as_printf_would)
{
    const double scales[] = {1, 10, 1000, 1e6, 1e7, 3};
    for (int64_t number = -20000; number < 20000; number++) {
        int64_t cube = number * number * (number % 7 == 0 ? number : 1);
        double value = (double)(number % 2 ? number : cube) / scales[llabs(number) % 6];
        char expected[48];
        for (int precision = 15; precision <= 17; precision++) {
            snprintf(expected, sizeof expected, "%.*g", precision, value);
            if (strtod(expected, NULL) == value)
                break;
        }
        AUTO_BUFFER actual = {0};
        AUTO_BUFFER whole = {0};
        decimal_append_double(&actual, value);
        buffer_printf(&whole, "%s%s", expected, strpbrk(expected, ".e") ? "" : ".0");
        if (strcmp(buffer_string(&actual), buffer_string(&whole)) != 0)
            cr_assert_fail("%s is not %s", actual.data, whole.data);
    }
}
