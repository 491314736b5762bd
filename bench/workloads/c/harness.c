// The `bootstrap` of every C workload: a minimal client of the Runtime API.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Each workload defines these two functions.
void init(void);
long run(long seed);

#define NEXT "GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\nHost: lambda\r\n\r\n"

static int connect_to_api(void) {
    char host[16];
    unsigned short port;
    if (sscanf(getenv("AWS_LAMBDA_RUNTIME_API"), "%15[^:]:%hu", host, &port) != 2) exit(1);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = inet_addr(host);
    int api = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(api, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(api, (struct sockaddr *)&address, sizeof address)) exit(1);
    return api;
}

// Reads up to the end of an event, past the answer to the last post. Returns its seed.
static long receive(int api, char id[static 64]) {
    static const char ID[] = "Lambda-Runtime-Aws-Request-Id: ", SEED[] = "\"seed\":";
    char text[8192], *header = NULL;
    for (size_t length = 0; !header || text[length - 1] != '}';) {
        ssize_t count = read(api, text + length, sizeof text - 1 - length);
        if (count <= 0) exit(1);
        text[length += count] = 0;
        header = strstr(text, ID);
    }
    sscanf(header + strlen(ID), "%63s", id);
    return atol(strstr(header, SEED) + strlen(SEED));
}

static void respond(int api, const char *id, long answer, long served) {
    char body[96], text[512];
    int size = sprintf(body, "{\"answer\":%ld,\"served\":%ld}", answer, served);
    size = sprintf(text,
                   "POST /2018-06-01/runtime/invocation/%s/response HTTP/1.1\r\n"
                   "Host: lambda\r\nContent-Length: %d\r\n\r\n%s" NEXT,
                   id, size, body);
    if (write(api, text, size) != size) exit(1);
}

int main(void) {
    const int forks = !strcmp(getenv("MODE"), "fork"), warmups = atoi(getenv("WARMUPS"));
    const int api = connect_to_api();
    init();
    if (write(api, NEXT, strlen(NEXT)) < 0) return 1;
    for (long served = 1;; served++) {
        // After the warm-ups, each request gets a child that was forked ahead of it.
        const int in_child = forks && served > warmups;
        for (int status; in_child && fork();)
            if (wait(&status) < 0 || status) return 1;
        char id[64];
        long answer = run(receive(api, id));
        respond(api, id, answer, served);
        if (in_child) _exit(0);
    }
}
