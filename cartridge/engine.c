// Courier's engine: walking, sprites, the save block and a script interpreter.
// Every picture, map, word and rule comes from the script that Python packs behind it.
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;

#define IO(offset) (*(volatile u16 *)(0x04000000 + (offset)))
#define DISPLAY IO(0x000)
#define DISPLAY_STATUS IO(0x004)
#define BOX_LAYER IO(0x008)
#define SIGN_LAYER IO(0x00A)
#define GROUND_LAYER IO(0x00C)
#define BLEND IO(0x050)
#define DARKNESS IO(0x054)
#define KEYS_UP IO(0x130)
#define INTERRUPTS IO(0x200)
#define WAIT_STATES IO(0x204)
#define INTERRUPTS_ON IO(0x208)
#define OAM ((volatile u16 *)0x07000000)
#define SCRIPT ((const u32 *)0x08001000)

enum { KEY_A = 1, KEY_START = 8, KEY_RIGHT = 16, KEY_LEFT = 32, KEY_UP = 64, KEY_DOWN = 128 };
enum { COLUMNS = 15, ROWS = 10, TILE = 16, ACTORS = 8, BLACK = 16 };
enum { DOWN, UP, LEFT, RIGHT };

// These mirror legend.py and script.py.
enum { TRUSTED, AWAITS_INPUT, SCREEN, FACING, UNTOUCHED, PRESSED };
enum { OVERWORLD = 1, BATTLE };
enum { END, CALL, JUMP, UNLESS, SET, ADD, FLAG, CARRY, BLIT, KEY, ACTOR, EMPTY, MOVE, PAUSE,
       FADE, ENTER, ROAM };
enum { PERSON = 1, STILL, GIANT };
enum { FREE, SOLID };  // any other cell is the script to run on arrival

// FireRed's offsets, so that one reader serves both games.
typedef struct {
    int16_t x, y;
    u16 map;
    u8 gap1[0x290 - 6];
    u32 money;
    u8 gap2[0x310 - 0x294];
    u16 item, count;
    u8 gap3[0xEE0 - 0x314];
    u8 flags[0x120];
    u16 vars[0x100];
} Save;
typedef struct {
    u8 gap[0xF20];
    u32 key;  // money and counts are stored XORed with it
} Options;
_Static_assert(sizeof(Save) == 0x1200, "the offsets are FireRed's");
#define SAVE (*(Save *volatile *)0x03005008)
#define OPTIONS (*(Options *volatile *)0x0300500C)
#define EWRAM 0x02000000

typedef struct {
    int kind, tile, x, y, facing, pose;  // kind 0 is absent; x and y are pixels
    const u32 *talk;
} Actor;

__attribute__((section(".bss.status"))) volatile u16 status[64];
static Actor actors[ACTORS];
static Actor *const hero = actors;
static const u32 *cells;
static u32 held, pressed, warps, strides;

static void show_actors(void) {
    for (int slot = 0; slot < ACTORS; slot++) {
        const Actor *actor = &actors[slot];
        volatile u16 *sprite = OAM + 4 * slot;
        int hidden = !actor->kind || (actor == hero && status[SCREEN] == BATTLE);
        int giant = actor->kind == GIANT;  // 32 pixels, doubled by matrix 0
        int frame = actor->kind == PERSON ? 3 * actor->facing + actor->pose : 0;
        sprite[0] = hidden ? 0x200 : 0x2000 | (giant ? 0x300 : 0) | (actor->y & 0xFF);
        sprite[1] = (giant ? 0x8000 : 0x4000) | (actor->x & 0x1FF);
        sprite[2] = 0x400 | (actor->tile + 8 * frame);
    }
    status[FACING] = hero->facing;
}

// All drawing follows this call at once, inside the vertical blank, so a frame's picture and
// its RAM agree. Only a fresh press counts: nothing pressed early reaches a later screen.
static void next_frame(void) {
    show_actors();
    __asm__ volatile("swi 0x05" ::: "r0", "r1", "r2", "r3", "memory");
    u32 now = ~KEYS_UP & 0x3FF;
    pressed = now & ~held;
    held = now;
}

static void pause(int frames) {
    while (frames--) next_frame();
}

static u32 await_key(u32 wanted) {
    status[AWAITS_INPUT] = status[UNTOUCHED] = 1;
    do {
        next_frame();
        if (pressed) status[UNTOUCHED] = 0;
    } while (!(pressed & wanted));
    status[AWAITS_INPUT] = 0;
    u32 keys = pressed & wanted;
    return keys & -keys;
}

static void fade(int to_black) {
    for (int level = 4; level <= BLACK; level += 4) {
        next_frame();
        DARKNESS = to_black ? level : BLACK - level;
    }
}

static void move(Actor *actor, int facing, int dx, int dy, int frames) {
    int foot = 1 + (strides++ & 1);
    actor->facing = facing;
    for (int frame = 0; frame < frames; frame++) {
        if (frame) next_frame();
        actor->x += dx;
        actor->y += dy;
        actor->pose = frame < frames - 6 ? foot : 0;
    }
    SAVE->x = hero->x / TILE;
    SAVE->y = hero->y / TILE;
}

// As in FireRed, the blocks move and change their key, and for a few frames cannot be read.
static void move_save_block(void) {
    volatile u32 *from = (u32 *)SAVE;
    u32 key = OPTIONS->key, change = ++warps * 0x9E3779B1;
    volatile u32 *to = (u32 *)(EWRAM + (warps & 1) * 0x4000 + (change >> 24 & 0x7C));
    status[TRUSTED] = 0;
    SAVE = (Save *)to;
    OPTIONS = (Options *)(to + 0x800);
    pause(2);
    for (u32 word = 0; word < sizeof(Save) / 4; word++) {
        to[word] = from[word];
        from[word] = ~0u;
    }
    next_frame();
    OPTIONS->key = key ^ change;
    SAVE->money ^= change;
    SAVE->count ^= change;
}

static void blit(volatile u16 *to, int width, int height, const u16 *from) {
    for (; height--; to += 32)
        for (int column = 0; column < width; column++) to[column] = *from++;
}

static volatile u16 *variable(u32 id) {
    return id < 0x4000 ? &status[id] : &SAVE->vars[id - 0x4000];
}

static Actor *ahead(int dx, int dy) {
    for (Actor *actor = actors + 1; actor < actors + ACTORS; actor++)
        if (actor->kind && actor->x == hero->x + TILE * dx && actor->y == hero->y + TILE * dy)
            return actor;
    return 0;
}

// Takes one press in the overworld. Returns the script that it sets off, if any.
static const u32 *roam(const u32 *bag) {
    status[SCREEN] = OVERWORLD;
    u32 key = await_key(KEY_A | KEY_START | KEY_RIGHT | KEY_LEFT | KEY_UP | KEY_DOWN);
    if (key == KEY_START) return bag;
    if (key != KEY_A)
        hero->facing = key == KEY_DOWN ? DOWN : key == KEY_UP ? UP : key == KEY_LEFT ? LEFT : RIGHT;
    int dx = (hero->facing == RIGHT) - (hero->facing == LEFT);
    int dy = (hero->facing == DOWN) - (hero->facing == UP);
    Actor *other = ahead(dx, dy);
    if (key == KEY_A && other) {
        other->facing = hero->facing ^ 1;
        return other->talk;
    }
    u32 x = SAVE->x + dx, y = SAVE->y + dy;
    u32 cell = x < COLUMNS && y < ROWS ? cells[y * COLUMNS + x] : SOLID;
    if (key == KEY_A || other || cell == SOLID) return 0;
    move(hero, hero->facing, dx, dy, TILE);
    return (const u32 *)cell;
}

// Each operation is one word, followed by its arguments; script.py documents them.
static void run(const u32 *next) {
    static const u8 arguments[] = {
        [CALL] = 1, [JUMP] = 1, [UNLESS] = 4, [SET] = 2, [ADD] = 2, [FLAG] = 1, [CARRY] = 1,
        [BLIT] = 4, [KEY] = 1, [ACTOR] = 7, [MOVE] = 5, [PAUSE] = 1, [FADE] = 1, [ENTER] = 5,
        [ROAM] = 1,
    };
    while (next) {
        u32 operation = *next;
        const u32 *a = next + 1;
        next = a + arguments[operation];
        switch (operation) {
        case END: return;
        case CALL: run((const u32 *)a[0]); break;
        case JUMP: next = (const u32 *)a[0]; break;
        case UNLESS:
            if (*variable(a[0]) < a[1] || *variable(a[0]) > a[2]) next = (const u32 *)a[3];
            break;
        case SET: *variable(a[0]) = a[1]; break;
        case ADD: *variable(a[0]) += a[1]; break;
        case FLAG: SAVE->flags[a[0] >> 3] |= 1 << (a[0] & 7); break;
        case CARRY:
            SAVE->item = a[0];
            SAVE->count = 1 ^ OPTIONS->key;
            break;
        case BLIT: blit((u16 *)a[0], a[1], a[2], (const u16 *)a[3]); break;
        case KEY: status[PRESSED] = await_key(a[0]); break;
        case ACTOR: {
            Actor *actor = &actors[a[0]];
            actor->kind = a[1], actor->tile = a[2], actor->x = a[3], actor->y = a[4];
            actor->facing = a[5], actor->talk = (const u32 *)a[6];
            break;
        }
        case EMPTY:
            for (int slot = 1; slot < ACTORS; slot++) actors[slot].kind = 0;
            break;
        case MOVE: move(&actors[a[0]], a[1], a[2], a[3], a[4]); break;
        case PAUSE: pause(a[0]); break;
        case FADE: fade(a[0]); break;
        case ENTER:
            move_save_block();
            SAVE->map = a[0];
            cells = (const u32 *)a[1];
            hero->x = TILE * a[2], hero->y = TILE * a[3];
            move(hero, a[4], 0, 0, 0);
            status[TRUSTED] = 1;
            break;
        case ROAM:
            for (;;) run(roam((const u32 *)a[0]));
        }
    }
}

void main(void) {
    WAIT_STATES = 0x4317;
    BLEND = 0xFF;  // darken every layer
    DARKNESS = BLACK;
    BOX_LAYER = 0x80 | 29 << 8;  // 256 colours; its map is in block 29 of video memory
    SIGN_LAYER = 0x80 | 30 << 8;
    GROUND_LAYER = 0x80 | 31 << 8 | 2;
    for (int slot = 0; slot < 128; slot++) OAM[4 * slot] = 0x200;
    OAM[3] = OAM[15] = 0x80;
    OAM[7] = OAM[11] = 0;
    DISPLAY = 0x1740;  // those layers, and sprites whose tiles lie in a row
    DISPLAY_STATUS = 8;
    INTERRUPTS = INTERRUPTS_ON = 1;
    SAVE = (Save *)EWRAM;
    OPTIONS = (Options *)(EWRAM + 0x2000);
    run(SCRIPT);
}
