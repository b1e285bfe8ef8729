/* An intrusive, circular, doubly linked list. */
#pragma once

#include "common/base.h"

struct list {
    struct list *next;
    struct list *previous;
};

/* Visits each `type` by its member `link`. The body may remove the item that it is given. */
#define LIST_FOR_EACH(type, item, head)                                                            \
    for (struct list *item##_at = (head)->next, *item##_next = item##_at->next;                    \
         item##_at != (head); item##_at = item##_next, item##_next = item##_at->next)              \
        for (__typeof__(type) *(item) = CONTAINER_OF(item##_at, type, link); item; (item) = NULL)

static inline void list_init(struct list *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Appends all of `from`, and leaves that empty. */
static inline void list_move_all(struct list *head, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->previous = head->previous;
    head->previous->next = from->next;
    from->previous->next = head;
    head->previous = from->previous;
    list_init(from);
}
