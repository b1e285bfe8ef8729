#include "client/web/open/request.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

static bool identify_other_end(int connection, struct inet_diag_sockid *identity)
{
    struct sockaddr_in here = {0};
    struct sockaddr_in there = {0};
    socklen_t size = sizeof here;
    if (getsockname(connection, (struct sockaddr *)&here, &size) < 0 ||
        getpeername(connection, (struct sockaddr *)&there, &size) < 0)
        return false;
    *identity = (struct inet_diag_sockid){
        .idiag_sport = there.sin_port,
        .idiag_dport = here.sin_port,
        .idiag_src = {there.sin_addr.s_addr},
        .idiag_dst = {here.sin_addr.s_addr},
        .idiag_if = if_nametoindex("lo"),
        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    return true;
}

static bool ask_for_owner(int kernel, const struct inet_diag_sockid *identity, uid_t *owner)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {.sdiag_family = AF_INET,
         .sdiag_protocol = IPPROTO_TCP,
         .idiag_states = ~0U,
         .id = *identity},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer = {0};
    if (send(kernel, &question, sizeof question, 0) < 0 ||
        recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *owner = answer.body.idiag_uid;
    return true;
}

bool peer_is_another_user(int connection)
{
    struct inet_diag_sockid identity;
    if (!identify_other_end(connection, &identity))
        return false;
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return false;
    uid_t owner = 0;
    bool is_known = ask_for_owner(kernel, &identity, &owner);
    close(kernel);
    return is_known && owner != 0 && owner != geteuid();
}
