#include "common/json.h"
#include "common/redact.h"

#include <criterion/criterion.h>

/* In these, ~ ends an argument, and a secret is between < and >. */
static const char *const cases[] = {
    "train.py~--api-key=<abc123>~--lr~0.1",
    "--token~<abc 123>~--epochs~3",
    "--password=<it's a \"b\" & c>~x",
    "env~HF_TOKEN=<abc>~PGPASSWORD=<a b>~OPENAI_API_KEY_2=<c>~SECRET_KEY_BASE=<d>",
    "+logger.wandb.key=<abc>~--accessToken~<d>~--apikey~<e>~-pwd~<f>~--db-pass~<-xyz>",
    "--hf_token~<123456>~--aws-secret-access-key~<a/b+c>~--token-value=<x>~--api-keys=<a,b>",
    "WANDB.API_KEY~<abc>~SOLVER.LR~1",
    "--db=postgres://ada:<p@ss>@host:5432/db~redis://:<x>@h~s3://id:<a/b>@bucket/x",
    "https://<0123456789abcdef0123>@example.org/r.git~ada:<pw>@tcp(host)/db",
    "https://h/x?X-Amz-Credential=<a%2Fb>&X-Amz-Expires=60&X-Amz-Signature=<0f>",
    "https://h/x?sv=2024&sig=<a%3D>&sp=r~https://h?key=<k>&access_token=<t>",
    "-H~Authorization: <Bearer abc>~-H~X-Api-Key: <abc>~-u~ada:<pw>~--user=ada:<pw>",
    "--config~{\"api_key\": \"<a \\\" b>\", \"lr\": 1, \"n\": {\"token\":\"<c>\"}}",
    "--config={\"env\": \"{\\\"password\\\": \\\"<x y>\\\"}\"}~{token: <abc>, lr: 1}",
    "sh~-c~HF_TOKEN=<abc> python t.py --token <d> --password '<e f>' --key=\"<g>\" && ls",
    "bash~-lc~export A_SECRET=<x>; curl -H 'Authorization: <Basic eA==>' \"http://a:<b>@c\"",
    "python~-c~login(token='<abc>'); os.environ['API_KEY'] = \"<d>\"",
    "Command '['t.py', '--token', '<abc>', '--password=<a b>']' returned 1",
    "Server=h;Uid=ada;Pwd=<abc>;Database=d",
    "wandb~login~<0123456789abcdef0123456789abcdef01234567>",
    "x~<hf_aBcDeFgHiJkLmNoPqRsTuVwX>~--k=<sk-proj-aBcDeFgHiJkL_mNoPqRs>~<AKIAABCDEFGHIJKLMNOP>",
    "<eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.c2ln>~-----BEGIN PRIVATE KEY-----<\nabc\n-----END>",
    "--api-keys~<a>~<b c>~<d>~--lr~1~--auth-tokens~<e>~<f>~-v~--credentials~<g>~train.py",
    "401 Invalid token: <abcd1234efgh5678> for ada~ApiKey: <abc123> x~AuthToken: <abc>",
    "botocore.exceptions.NoCredentialsError: Unable to locate them~AuthorizationError: 403",
    "botocore.errorfactory.NoSuchKey: The key does not exist~InvalidToken: it has expired",
    "--tokenizer~gpt2~--max-tokens~512~--keep~3~--key-dim~64~--pad-token-id~0~--eos-token~[e]",
    "--tokens=5~--text-key~text~--sort_key=len~--monkey~1~--bypass~x~--first-pass~a~--top-k~5",
    "--token-file~/run/t~--password-stdin~x~--no-password~a.py~--use-auth-token~--lr~1~--token",
    "--use_auth_token=True~--author~ada~--signature~serving~PWD=/home~--secret-name~db",
    "tcp://host:29500/a@b~ssh://git@host/r~git@host:r.git~http://[::1]:80/a@b~https://h/@x?page=2",
    "image:tag@sha256:0f~hf_transfer_baseline_model_run~sk-learn-baseline-run-two~-u~train.py",
    "unexpected token: x; KeyError: 'key' in a::token::b~0123456789abcdef0123456789abcdef01234567",
};

static void build(struct buffer *words, const char *pattern, bool is_redacted)
{
    for (; *pattern; pattern++) {
        if (*pattern == '<' && is_redacted) {
            buffer_append_string(words, REDACTED);
            pattern = strchr(pattern, '>');
        } else if (*pattern != '<' && *pattern != '>') {
            buffer_append(words, *pattern == '~' ? "" : pattern, 1);
        }
    }
    buffer_append_byte(words, '\0');
}

static void append_quoted(struct buffer *output, const char *word)
{
    buffer_append_byte(output, '\'');
    for (; *word; word++)
        buffer_append(output, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buffer_append_string(output, "' ");
}

static void put_in_form(struct buffer *output, const char *pattern, bool is_redacted,
                        enum text_form form)
{
    AUTO_BUFFER words = {0};
    build(&words, pattern, is_redacted);
    for (size_t at = 0; at < words.size; at += strlen(words.data + at) + 1) {
        const char *word = words.data + at;
        if (form == FORM_JSON_ARGUMENTS)
            json_append_string(output, text_of(word));
        else if (form == FORM_COMMAND)
            append_quoted(output, word);
        else
            buffer_append(output, word, strlen(word) + 1);
    }
}

Test(redact, secrets_go_and_all_else_stays_in_each_form_of_arguments)
{
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        for (enum text_form form = FORM_ARGUMENTS; form <= FORM_JSON_ARGUMENTS; form++) {
            AUTO_BUFFER given = {0};
            AUTO_BUFFER expected = {0};
            AUTO_BUFFER actual = {0};
            put_in_form(&given, cases[index], false, form);
            put_in_form(&expected, cases[index], true, form);
            bool has_changed = redact(&actual, buffer_text(&given), form);
            cr_expect(text_equal(buffer_text(&actual), buffer_text(&expected)), "%s\n gave %s",
                      cases[index], buffer_string(&actual));
            cr_expect_eq(has_changed, strchr(cases[index], '<') != NULL, "%s", cases[index]);
            cr_expect_not(redact(&actual, buffer_text(&expected), form), "again: %s", cases[index]);
        }
    }
}

Test(redact, json_keeps_its_structure)
{
    AUTO_BUFFER actual = {0};
    redact(&actual, text_of("{\"a\":\"--token\",\"b\":[\"x\\npassword=\\u00e9\\\\\",1]}"),
           FORM_JSON);
    cr_assert_str_eq(buffer_string(&actual),
                     "{\"a\":\"--token\",\"b\":[\"x\\npassword=" REDACTED "\",1]}");
}

/* Under a sanitizer, this finds a read past the end. */
Test(redact, a_text_may_be_cut_anywhere)
{
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        AUTO_BUFFER whole = {0};
        put_in_form(&whole, cases[index], false, FORM_ARGUMENTS + index % 3);
        for (size_t size = 1; size < whole.size; size++) {
            AUTO_FREE char *cut = memcpy(malloc(size), whole.data, size);
            for (enum text_form form = FORM_TEXT; form <= FORM_JSON; form++) {
                AUTO_BUFFER actual = {0};
                bool has_changed = redact(&actual, (struct text){cut, size}, form);
                if (has_changed == text_equal(buffer_text(&actual), (struct text){cut, size}))
                    cr_assert_fail("%s, cut at %zu", cases[index], size);
            }
        }
    }
}
